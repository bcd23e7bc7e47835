"""Stretch each hand's small mask over its box."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.scene import Scene


def paste_masks(scene: Scene) -> Tensor:
    """Return the hands' masks as bool [N, height, width]."""
    hands = scene.hands
    if hands.masks is None and len(hands):
        raise ValueError("these hands have no masks")
    pasted = hands.boxes.new_zeros((len(hands), scene.height, scene.width), dtype=torch.bool)
    for canvas, mask, box in zip(pasted, hands.column("masks"), hands.boxes, strict=True):
        patch, x, y = stretch(mask, box, scene.width, scene.height)
        canvas[y : y + patch.shape[0], x : x + patch.shape[1]] = patch >= 0.5
    return pasted


def stretch(mask: Tensor, box: Tensor, width: int, height: int) -> tuple[Tensor, int, int]:
    """Return the mask's value at each pixel whose centre is in `box`, and the first's x and y."""
    x1, y1, x2, y2 = (math.ceil(n - 0.5) for n in box_ops.clip(box, width, height).tolist())
    if x2 <= x1 or y2 <= y1:
        return mask.new_zeros(0, 0), x1, y1
    xs, ys = (torch.arange(*span, device=box.device) + 0.5 for span in ((x1, x2), (y1, y2)))
    points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
    grid = (points - box_ops.centres(box)) / box_ops.sizes(box) * 2
    values = mask.float().nan_to_num(0)[None, None]
    patch = F.grid_sample(values, grid[None], padding_mode="border", align_corners=False)
    return patch[0, 0], x1, y1
