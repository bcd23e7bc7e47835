"""Affinity pooling: each position of a hand attends to the positions of a hand-object union."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor


def affinity_pool(
    queries: Tensor,
    hands: Tensor,
    unions: Tensor,
    hand_index: Tensor,
    weight: Tensor,
    bias: Tensor,
    groups: int,
    eps: float = 1e-5,
) -> Tensor:
    """Pool each union under its hand's queries, normalise, and add the hand."""
    values = unions.flatten(2)
    attention = (queries.flatten(2).index_select(0, hand_index).mT @ values).softmax(-1)
    pooled = F.group_norm(values @ attention.mT, groups, weight, bias, eps)
    return hands.index_select(0, hand_index) + pooled.unflatten(2, hands.shape[2:])
