"""Polygons and COCO's run lengths, to and from the small masks that span each hand's box."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.ops import roi_align

from handzoo.scene import MASK_SIZE

# Pillow fills every pixel that an outline touches, so polygons are drawn larger.
OVERSAMPLING = 8


def polygon_mask(polygons: Sequence[Sequence[float]], box: Sequence[float]) -> Tensor:
    """Draw polygons of x1, y1, x2, y2, ... over `box`. With none, the mask is unknown: NaN."""
    if not polygons:
        return torch.full((MASK_SIZE, MASK_SIZE), torch.nan)
    side = MASK_SIZE * OVERSAMPLING
    start, size = np.array(box[:2]), np.maximum(np.subtract(box[2:], box[:2]), 1)
    canvas = Image.new("L", (side, side))
    for polygon in polygons:
        points = (np.array(polygon, float).reshape(-1, 2) - start) / size * side
        ImageDraw.Draw(canvas).polygon(points.flatten().tolist(), fill=255)
    return torch.from_numpy(np.array(canvas.reduce(OVERSAMPLING)) >= 128).float()


def run_length_mask(counts: Sequence[int] | str, size: Sequence[int], box: Tensor) -> Tensor:
    """Crop a mask of `size` (height, width), in COCO's plain or compressed form, to `box`."""
    runs = torch.tensor(_decompressed(counts) if isinstance(counts, str) else counts)
    if runs.is_floating_point() or runs.min() < 0 or runs.sum() != size[0] * size[1]:
        raise ValueError("the run lengths do not add up to the picture's size")
    pixels = (torch.arange(len(runs)) % 2).float().repeat_interleave(runs).view(size[1], size[0]).T
    shares: Tensor = roi_align(pixels[None, None], [box[None]], MASK_SIZE, 1.0, 0, True)
    return (shares[0, 0] >= 0.5).float()


def run_lengths(pixels: Tensor) -> list[int]:
    """Return the runs of a bool [H, W] mask, down its columns, starting with background."""
    changes = F.pad(pixels.T.flatten().int(), (1, 0)).diff().nonzero()[:, 0]
    return F.pad(F.pad(changes, (1, 0)), (0, 1), value=pixels.numel()).diff().tolist()


def _decompressed(text: str) -> list[int]:
    """Each run is signed, five bits a character; from the fourth on, relative to two before."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
