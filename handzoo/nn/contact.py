"""The contact-estimation module of ContactHands (Narasimhaswamy et al., 2020) and its loss."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo.nn.affinity import AffinityPooling

STATES = 4
UNSURE = 2


class SpatialAttention(nn.Module):
    """Equations 3 and 4: score the states under `maps` attention maps, and average them.

    Maps union features [P, C, h, w] to logits [P, 4].
    """

    def __init__(self, channels: int = 256, maps: int = 32) -> None:
        super().__init__()
        self.attend = nn.Conv2d(channels, maps, 1, bias=False)
        self.score = nn.Conv2d(channels, maps * STATES, 1, bias=False)

    def forward(self, unions: Tensor) -> Tensor:
        attention = self.attend(unions).flatten(2).softmax(2)
        # Pooling before scoring is the same sum, with a quarter of the multiplications.
        pooled: Tensor = attention @ unions.flatten(2).mT
        maps = attention.shape[1]
        weights = self.score.weight.view(maps, STATES, -1).transpose(0, 1).flatten(1)
        return F.linear(pooled.flatten(1), weights) / maps


class ContactHead(nn.Module):
    """Contact logits [N, 4] for hands [N, C, s, s] from their unions with objects [P, C, s, s].

    `hand_index` [P] names each union's hand, in any order. A hand takes the maximum over its
    pairs; one with no pair is scored from its own features. With `affinity=False` the hand's
    features stand in for the attended ones; `spatial=False` drops the second set of scores.
    """

    def __init__(
        self,
        channels: int = 256,
        *,
        size: int = 7,
        hidden: int = 1024,
        projection: int = 256,
        maps: int = 32,
        affinity: bool = True,
        spatial: bool = True,
    ) -> None:
        super().__init__()
        self.roi_shape = (channels, size, size)
        self.hand_fc = nn.Linear(channels * size**2, hidden)
        self.attended_fc = nn.Linear(channels * size**2, hidden)
        self.union_fc = nn.Linear(channels * size**2, hidden)
        self.project = nn.Linear(3 * hidden, projection)
        self.classify = nn.Linear(projection, STATES)
        self.affinity = AffinityPooling(channels) if affinity else None
        self.spatial = SpatialAttention(channels, maps) if spatial else None

    def forward(self, hands: Tensor, unions: Tensor, hand_index: Tensor) -> Tensor:
        self._check(hands, unions, hand_index)
        hand_index = hand_index.long()
        own = F.relu(self.hand_fc(hands.flatten(1)))
        if self.affinity is None:
            attended = hands[hand_index]
        else:
            attended = self.affinity(hands, unions, hand_index)
        joined = [
            own[hand_index],
            F.relu(self.attended_fc(attended.flatten(1))),
            F.relu(self.union_fc(unions.flatten(1))),
        ]
        pairs = self.classify(self.project(torch.cat(joined, 1)))
        if self.spatial is not None:
            pairs = pairs + self.spatial(unions)
        alone: Tensor = self.classify(self.project(own.repeat(1, 3)))
        rows = hand_index[:, None].expand_as(pairs)
        return alone.scatter_reduce(0, rows, pairs, "amax", include_self=False)

    def _check(self, hands: Tensor, unions: Tensor, hand_index: Tensor) -> None:
        for name, features in (("hands", hands), ("unions", unions)):
            if features.shape[1:] != self.roi_shape:
                raise ValueError(
                    f"{name} must be a batch of {list(self.roi_shape)}, got {list(features.shape)}"
                )
        if hand_index.shape != unions.shape[:1] or hand_index.is_floating_point():
            raise ValueError(
                f"hand_index must hold one integer for each of {unions.shape[0]} unions, "
                f"got {hand_index.dtype} {list(hand_index.shape)}"
            )


def contact_loss(logits: Tensor, labels: Tensor, *, authors: bool = False) -> Tensor:
    """Binary cross-entropy summed over the states, and averaged over hands with a sure label.

    `labels` [N, 4] holds 0, 1, or NaN or 2 for unsure; each unsure label is skipped. With
    `authors=True`, as in their code, the states are averaged and any unsure label drops its hand.
    """
    if logits.shape != labels.shape or logits.ndim != 2:
        raise ValueError(
            f"logits and labels must both be [N, states], got {list(logits.shape)} "
            f"and {list(labels.shape)}"
        )
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    sure = ~labels.isnan() & (labels != UNSURE)
    if authors:
        sure = sure.all(1, keepdim=True).expand_as(sure)
    targets = torch.where(sure, labels, 0).to(logits.dtype)
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    count = sure.sum() if authors else sure.any(1).sum()
    return torch.where(sure, losses, 0).sum() / count.clamp(min=1)


class ContactLoss(nn.Module):
    """`contact_loss` as a module."""

    def __init__(self, *, authors: bool = False) -> None:
        super().__init__()
        self.authors = authors

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return contact_loss(logits, labels, authors=self.authors)
