"""Random changes to a batch of RGB crops in 0..255."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from handzoo import boxes as box_ops


def recolour(crops: Tensor) -> Tensor:
    """Vary saturation, contrast, brightness and white balance; a tenth turn grey."""

    def between(low: float, high: float, channels: int = 1) -> Tensor:
        return crops.new_empty(len(crops), channels, 1, 1).uniform_(low, high)

    grey = crops.mean(1, keepdim=True)
    crops = grey.lerp(crops * between(0.9, 1.1, 3), between(0.5, 1.4) * (between(0, 1) > 0.1))
    crops = grey.mean((2, 3), keepdim=True).lerp(crops, between(0.7, 1.3))
    return (crops * between(0.65, 1.3)).clamp(0, 255)


def turn(crops: Tensor, angles: Tensor) -> Tensor:
    """Rotate each crop about its centre by its angle in radians."""
    grid = F.affine_grid(F.pad(_rotations(angles), (0, 1)), list(crops.shape), align_corners=False)
    return F.grid_sample(crops, grid, padding_mode="reflection", align_corners=False)


def turn_boxes(boxes: Tensor, angles: Tensor) -> Tensor:
    """Follow `turn` for boxes in the unit square, taking each to hold an ellipse."""
    back = _rotations(-angles)
    centre = (back * (box_ops.centres(boxes) - 0.5)[:, None]).sum(2) + 0.5
    return box_ops.from_centres(centre, (back * box_ops.sizes(boxes)[:, None]).norm(dim=2))


def _rotations(angles: Tensor) -> Tensor:
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
