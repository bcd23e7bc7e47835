"""A second look at a box's surroundings, through the trunk with small trained adapters."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.trunk import BlockAdapter, Trunk

CROP_SIDE = 112


class CloseUpEncoder(nn.Module):
    """The trunk is passed in, not owned, so that every model's adapters share one copy of it."""

    def __init__(self, adapted_blocks: int, rank: int) -> None:
        super().__init__()
        self.adapters = nn.ModuleList(BlockAdapter(rank) for _ in range(adapted_blocks))

    def forward(self, trunk: Trunk, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summary token [N, 384] and patch tokens [N, 384, 8, 8] of each crop."""
        encoded: tuple[Tensor, Tensor] = trunk(crops, len(trunk.blocks), list(self.adapters))
        return encoded


def windows_around(boxes: Tensor, context: float) -> Tensor:
    """Return squares of `context` times each box's longer side."""
    return box_ops.grow(box_ops.squares(boxes), context)


def into_window(boxes: Tensor, windows: Tensor) -> Tensor:
    """Express boxes in the unit square of their windows."""
    return (boxes - windows[..., :2].tile(2)) / box_ops.sizes(windows).tile(2)


def out_of_window(boxes: Tensor, windows: Tensor) -> Tensor:
    return boxes * box_ops.sizes(windows).tile(2) + windows[..., :2].tile(2)


def coverage(boxes: Tensor, size: int) -> Tensor:
    """Return the share of each cell that boxes in the unit square cover, as [N, size, size]."""
    edges = torch.arange(size, device=boxes.device)
    scaled = boxes[..., None] * size
    spans = (scaled[:, 2:] - edges).clamp(0, 1) - (scaled[:, :2] - edges).clamp(0, 1)
    return spans[:, 1, :, None] * spans[:, 0, None, :]
