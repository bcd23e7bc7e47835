"""Depth-wise cross-correlation, the matching step of Siamese trackers."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor


def depthwise_xcorr(search: Tensor, template: Tensor) -> Tensor:
    """Slide each channel of `template` [N or 1,C,h,w] over that of `search` [N,C,H,W]."""
    batch, channels, height, width = search.shape
    _, _, rows, columns = template.shape
    shape = (batch, channels, height - rows + 1, width - columns + 1)
    if batch * channels == 0:
        return search.new_zeros(shape) + search.sum() + template.sum()
    filters = template.expand(batch, -1, -1, -1).reshape(-1, 1, rows, columns)
    planes = search.reshape(1, -1, height, width)
    return F.conv2d(planes, filters, groups=batch * channels).reshape(shape)
