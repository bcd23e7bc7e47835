"""Depth-wise cross-correlation as a layer."""

from __future__ import annotations

from torch import Tensor, nn

from handzoo.ops import depthwise_xcorr


class SiameseCorrelation(nn.Module):
    """Matches a template against a search region, channel by channel. It has no parameters."""

    def forward(self, search: Tensor, template: Tensor) -> Tensor:
        """Map search [N,C,H,W] and template [N or 1,C,h,w] to [N,C,H-h+1,W-w+1]."""
        return depthwise_xcorr(search, template)
