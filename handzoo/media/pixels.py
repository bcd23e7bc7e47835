"""Turn whatever a caller holds into the uint8 RGB [3, H, W] that models work on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from handzoo.media.photos import from_pillow, read_photo

Picture = str | Path | Image.Image | np.ndarray[Any, Any] | Tensor
Images = Sequence[Tensor] | Tensor

# Bicubic resizing overshoots [0, 1] a little; normalised or 0..255 values go far beyond.
OVERSHOOT = 0.3


def to_pixels(picture: Picture) -> Tensor:
    """Accept a path, a PIL image, an RGB array [H, W, 3] or an RGB tensor [3, H, W]."""
    if isinstance(picture, str | Path):
        return read_photo(picture)
    if isinstance(picture, Image.Image):
        return from_pillow(picture)
    if isinstance(picture, np.ndarray):
        if picture.dtype == np.uint8 and picture.shape[2:] in ((), (4,)) and picture.ndim > 1:
            return from_pillow(Image.fromarray(picture))
        if picture.shape[2:] != (3,):
            raise ValueError(f"expected an RGB array [H, W, 3], got {list(picture.shape)}")
        picture = torch.from_numpy(np.array(picture, order="C")).permute(2, 0, 1)
    return _checked(picture)


def to_pixel_list(images: Images) -> list[Tensor]:
    """Accept a list or batch of RGB [3, H, W] tensors, float in [0, 1] or uint8."""
    if isinstance(images, Tensor) and images.ndim != 4:
        raise ValueError(
            f"expected a list of images or a batch [B, 3, H, W], got {list(images.shape)}; "
            "for one image use predict"
        )
    return [_checked(image) for image in images]


def _checked(image: object) -> Tensor:
    if not isinstance(image, Tensor):
        raise TypeError(
            f"expected an RGB tensor [3, H, W], got {type(image).__name__}; "
            "predict also takes one path, PIL image or array"
        )
    if image.ndim != 3 or image.shape[0] != 3 or not image.numel():
        raise ValueError(f"expected an RGB tensor [3, H, W], got {list(image.shape)}")
    if image.dtype == torch.uint8:
        return image
    if not image.is_floating_point():
        raise ValueError(f"expected uint8 or floating-point pixels, got {image.dtype}")
    low, high = torch.stack(image.detach().aminmax()).tolist()
    if not -OVERSHOOT <= low <= high <= 1 + OVERSHOOT:
        raise ValueError(f"expected floating-point pixels in [0, 1], got {low:.3g} to {high:.3g}")
    return (image.detach().float() * 255).round_().clamp_(0, 255).to(torch.uint8)
