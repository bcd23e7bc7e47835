"""A person's two hands have opposite sides, so the surer one can correct the other."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.scene import Regions

MAX_COUPLING = 0.95
LOG_SIZE_SPREAD = 0.5


def reconcile_sides(right: Tensor, hands: Regions, bodies: Regions) -> Tensor:
    """Return the logits `right` [N] after one round of belief propagation between the hands."""
    assert hands.scores is not None and bodies.scores is not None
    areas = box_ops.areas(hands.boxes)
    shared = box_ops.intersection(hands.boxes[:, None], box_ops.grow(bodies.boxes, 1.1))
    claims = (box_ops.areas(shared) / areas[:, None]) ** 3 * bodies.scores**2
    owners = F.normalize(F.pad(claims, (0, 1), value=0.01), p=1, dim=1)[:, :-1]
    size_gaps = (areas[:, None] / areas).log() / (2 * LOG_SIZE_SPREAD)
    partners = owners @ owners.T * (-size_gaps.square() / 2).exp() * hands.scores
    partners = partners - partners.diagonal().diag_embed()
    partners = partners / partners.sum(1, keepdim=True).clamp(min=1)
    return right - 2 * (MAX_COUPLING * partners * (right / 2).tanh()).atanh().sum(1)
