"""Read photos as people save them."""

from __future__ import annotations

from pathlib import Path

from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor


def read_photo(path: str | Path) -> Tensor:
    """Return the upright picture as uint8 RGB [3, H, W]."""
    with Image.open(path) as opened:
        pixels: Tensor = pil_to_tensor(ImageOps.exif_transpose(opened).convert("RGB"))
    return pixels
