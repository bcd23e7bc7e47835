"""SiamCAR's head and losses. Lengths are in cells: row i, column j lies at x = j, y = i."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo import boxes as box_ops

POSITIVE_CORE = 0.4
BOX_WEIGHT = 3.0


class SiamCARMaps(NamedTuple):
    classes: Tensor
    """[N, 2, h, w] logits of background and foreground."""
    centerness: Tensor
    """[N, 1, h, w] logits."""
    distances: Tensor
    """[N, 4, h, w] from each cell to the box's left, top, right and bottom."""

    def points(self) -> Tensor:
        """Return the cells' x and y as [h * w, 2]."""
        ys, xs = (torch.arange(n, device=self.classes.device) for n in self.classes.shape[2:])
        return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1).float()

    def boxes(self) -> Tensor:
        """Return every cell's box as [N, h * w, 4]."""
        before, after = self.distances.flatten(2).mT.split(2, -1)
        return torch.cat([self.points() - before, self.points() + after], -1)


class SiamCARHead(nn.Module):
    """Decodes a response map [N, channels, h, w] with two towers of `depth` convolutions.

    Before training it predicts boxes of about `typical_side` cells.
    """

    def __init__(self, channels: int = 256, depth: int = 1, typical_side: float = 15.0) -> None:
        super().__init__()
        self.class_tower, self.box_tower = _tower(channels, depth), _tower(channels, depth)
        self.classify = nn.Conv2d(channels, 3, 3, padding=1)
        self.regress = nn.Conv2d(channels, 4, 3, padding=1)
        for output, bias in ((self.classify, 0.0), (self.regress, math.log(typical_side / 2))):
            assert output.bias is not None
            nn.init.normal_(output.weight, std=0.01)
            nn.init.constant_(output.bias, bias)

    def forward(self, response: Tensor) -> SiamCARMaps:
        classes, centerness = self.classify(self.class_tower(response)).float().split([2, 1], 1)
        logarithms = self.regress(self.box_tower(response)).float()
        # A plain clamp has no gradient, so one wild step would leave the boxes huge for good.
        limited = logarithms - (logarithms.detach() - box_ops.MAX_LOG_RATIO).relu()
        return SiamCARMaps(classes, centerness, limited.exp())


def _tower(channels: int, depth: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(depth):
        norm = nn.GroupNorm(math.gcd(channels, max(channels // 8, 1)), channels)
        layers += [nn.Conv2d(channels, channels, 3, padding=1), norm, nn.ReLU()]
    return nn.Sequential(*layers)


def siamcar_loss(maps: SiamCARMaps, boxes: Tensor) -> dict[str, Tensor]:
    """Return the class, centerness and box losses against one box [N, 4] a map, in cells.

    Cells in the central 40% of the box are positive. A box off the map, or NaN, has none.
    """
    points = maps.points()
    positive = box_ops.contains(box_ops.grow(boxes, POSITIVE_CORE)[:, None], points)
    wrong = F.cross_entropy(maps.classes.flatten(2), positive.long(), reduction="none")

    rows, cells = positive.nonzero().unbind(1)
    before, after = points[cells] - boxes[rows, :2], boxes[rows, 2:] - points[cells]
    balance = torch.minimum(before, after) / torch.maximum(before, after).clamp(min=1e-6)
    centerness = balance.prod(1).sqrt()
    off_centre = F.binary_cross_entropy_with_logits(
        maps.centerness.flatten(1)[positive], centerness, reduction="none"
    )

    predicted, wanted = maps.boxes()[positive], boxes[rows]
    shared = box_ops.areas(box_ops.intersection(predicted, wanted))
    union = box_ops.areas(predicted) + box_ops.areas(wanted) - shared
    misplaced = ((union + 1) / (shared + 1)).log()
    return {
        "class": (_mean(wrong[positive]) + _mean(wrong[~positive])) / 2,
        "centerness": _mean(off_centre),
        "box": BOX_WEIGHT * (misplaced * centerness).sum() / centerness.sum().clamp(min=1e-6),
    }


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)
