"""The authors' resizes, exactly: one grey level of difference can change a detection."""

from __future__ import annotations

import torch
from PIL import Image
from torch import Tensor

from handzoo.media.photos import from_pillow, to_pillow

FIXED_POINT_ONE = 2048


def fitting_scale(pixels: Tensor, min_size: int, max_size: float) -> float:
    """Return the scale that takes the short side to `min_size`, or the long one to `max_size`."""
    short, long = sorted(pixels.shape[1:])
    return min(min_size / short, max_size / long)


def pillow_resize(pixels: Tensor, scale: float) -> Tensor:
    """Antialiased bilinear resize of uint8 [3, H, W]; sizes round half up."""
    height, width = (max(1, int(side * scale + 0.5)) for side in pixels.shape[1:])
    return from_pillow(to_pillow(pixels).resize((width, height), Image.Resampling.BILINEAR))


def scales(pixels: Tensor, resized: Tensor) -> tuple[float, float]:
    """Return how much larger `resized` is, along x and y."""
    return resized.shape[2] / pixels.shape[2], resized.shape[1] / pixels.shape[1]


def opencv_resize_floats(pixels: Tensor, scale: float) -> Tensor:
    """OpenCV's bilinear resize by a factor: sizes are rounded, and the sampling step is not."""
    resized = pixels
    for axis, shape in ((2, (-1,)), (1, (-1, 1))):
        size = max(1, round(pixels.shape[axis] * scale))
        before, after, share = _neighbours(resized, axis, size, 1 / scale)
        resized = before.float().lerp(after.float(), share.view(shape))
    return resized


def opencv_resize_bytes(pixels: Tensor, width: int, height: int) -> Tensor:
    """OpenCV's bilinear resize of uint8 [3, H, W], in its fixed-point arithmetic."""
    left, right, share = _neighbours(pixels, 2, width, pixels.shape[2] / width)
    rows = (left * _fixed(1 - share) + right * _fixed(share)) >> 4
    above, below, share = _neighbours(rows, 1, height, pixels.shape[1] / height)
    parts = above * _fixed(1 - share)[:, None], below * _fixed(share)[:, None]
    return (((parts[0] >> 16) + (parts[1] >> 16) + 2) >> 2).to(torch.uint8)


def _neighbours(values: Tensor, axis: int, size: int, step: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the values on either side of each new pixel, and the second one's share."""
    places = ((torch.arange(size, dtype=torch.float64) + 0.5) * step - 0.5).float()
    places = places.to(values.device)
    first, last = places.floor(), values.shape[axis] - 1
    before, after = (values.index_select(axis, (first + n).clamp(0, last).long()) for n in (0, 1))
    return before, after, places - first


def _fixed(shares: Tensor) -> Tensor:
    return (shares * FIXED_POINT_ONE).round().int()
