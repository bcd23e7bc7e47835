"""InterTracker's interaction and auxiliary branches, their loss and the compatibility score."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.nn.contact import contact_loss

SIGMA = 0.3


class Interaction(NamedTuple):
    offsets: Tensor
    """[N, 4] the touched object's box, encoded against the hand's as in `boxes.encode`."""
    right: Tensor
    """[N] logit of being a right hand."""
    states: Tensor
    """[N, 5] logits of none, self, person, portable object and fixed object."""


class InteractionHead(nn.Module):
    """Reads where the touched object is, the side and the state from hand features [N, ...]."""

    def __init__(self, features: int = 2048, hidden: int = 256) -> None:
        super().__init__()
        self.locate = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, 4))
        self.describe = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, 6))

    def forward(self, hands: Tensor) -> Interaction:
        vectors = hands.flatten(1)
        described = self.describe(vectors)
        return Interaction(self.locate(vectors), described[:, 0], described[:, 1:])


def compatibility(offsets: Tensor, hands: Tensor, objects: Tensor, sigma: float = SIGMA) -> Tensor:
    """Return the logarithm of the score of every hand [N, 4] with every object [K, 4], as [N, K].

    The score is a Gaussian around each hand's predicted `offsets`. It underflows to 0 for all but
    close boxes, which would leave nothing to choose the best by; hence the logarithm.
    """
    distances = box_ops.encode(objects, hands[:, None]) - offsets[:, None]
    return -distances.square().sum(-1) / (2 * sigma**2)


def interaction_loss(
    predicted: Interaction, offsets: Tensor, right: Tensor, states: Tensor
) -> dict[str, Tensor]:
    """L1 on the offsets and cross-entropy on side and state, each over the hands that have it.

    Unknown `offsets` [N, 4] and `right` [N] are NaN, and unknown `states` [N] are -1.
    """
    located = offsets.isfinite().all(1)
    distance = F.l1_loss(predicted.offsets[located].float(), offsets[located], reduction="sum")
    wrong = F.cross_entropy(predicted.states.float(), states, ignore_index=-1, reduction="sum")
    return {
        "hand_to_object": distance / torch.clamp(4 * located.sum(), min=1),
        "side": contact_loss(predicted.right[:, None], right[:, None]),
        "state": wrong / (states >= 0).sum().clamp(min=1),
    }
