"""Affinity-based attentional pooling (ContactHands, equations 1 and 2)."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from handzoo.ops import affinity_pool


class AffinityPooling(nn.Module):
    """Adds to a hand's features the parts of a hand-object union that resemble them.

    The norm starts at zero, so a new layer returns each pair's hand unchanged.
    """

    def __init__(self, channels: int = 256, groups: int = 32) -> None:
        super().__init__()
        self.hand_projection = nn.Conv2d(channels, channels, 1)
        self.union_projection = nn.Conv2d(channels, channels, 1)
        self.norm = nn.GroupNorm(groups, channels)
        nn.init.zeros_(self.norm.weight)

    def forward(self, hands: Tensor, unions: Tensor, hand_index: Tensor) -> Tensor:
        """Map hands [N,C,h,w], unions [P,C,h,w] and each union's hand [P] to [P,C,h,w]."""
        norm = self.norm
        queries = self.queries(hands)
        return affinity_pool(
            queries, hands, unions, hand_index, norm.weight, norm.bias, norm.num_groups, norm.eps
        )

    def queries(self, hands: Tensor) -> Tensor:
        """Apply both projections to the hands, so that no pair needs one: Ah·Bu = BᵀAh·u."""
        hand, union = self.hand_projection, self.union_projection
        assert hand.bias is not None and union.bias is not None
        transposed = union.weight.flatten(1).T
        weight = transposed @ hand.weight.flatten(1)
        # B's bias only shifts a softmax row. It still gets its zero gradient, which DDP waits for.
        bias = transposed @ hand.bias + 0 * union.bias
        return F.conv2d(hands, weight[:, :, None, None], bias)
