"""The first stage: an anchor-free detector of hands, faces, touched objects and people."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss, nms

from handzoo import boxes as box_ops
from handzoo.models.frame import Frame, map_by_shape
from handzoo.models.trunk import WIDTH
from handzoo.scene import Regions, Scene

# Named as in Scene. Small kinds are predicted on a grid twice as fine as the trunk's.
FINE_KINDS = ("hands", "faces")
COARSE_KINDS = ("objects", "bodies")
TYPICAL_CELLS = 5.0
CELLS_PER_LABEL = 7
MAX_CANDIDATES = 2000


@dataclass
class DenseMap:
    """One kind's prediction at every cell, in the pixels of the source."""

    logits: Tensor
    boxes: Tensor
    points: Tensor
    cell: Tensor

    @staticmethod
    def decode(raw: Tensor, frame: Frame) -> DenseMap:
        rows, columns = raw.shape[1:]
        cell = frame.cell(raw, raw)
        xs, ys = (torch.arange(n, device=raw.device) + 0.5 for n in (columns, rows))
        points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1) * cell
        logits, shift, log_size = raw.flatten(1).T.split([1, 2, 2], 1)
        size = log_size.clamp(max=box_ops.MAX_LOG_RATIO).exp() * cell * TYPICAL_CELLS
        boxes = box_ops.from_centres(points + shift * size / 4, size)
        return DenseMap(logits[:, 0], box_ops.clip(boxes, frame.width, frame.height), points, cell)

    def detect(self, min_score: float, limit: int, max_iou: float = 0.5) -> Regions:
        """Return up to `limit` distinct boxes, best first."""
        scores, cells = self.logits.sigmoid().topk(min(MAX_CANDIDATES, self.logits.shape[0]))
        found = (scores >= min_score) & (box_ops.areas(self.boxes[cells]) > 0)
        boxes, scores = self.boxes[cells[found]], scores[found]
        kept = nms(boxes, scores, max_iou)[:limit]
        # Neighbouring cells err independently, so their mean is closer than the best of them.
        votes = box_ops.votes(boxes[kept], boxes, scores.square(), 0.6)
        return Regions(votes @ boxes, scores[kept])

    def loss(self, labels: Tensor, ignore: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summed quality focal and box losses against `labels` [G, 4]."""
        cells, owners = self._assign(labels)
        predicted, wanted = self.boxes[cells], labels[owners]
        quality = torch.zeros_like(self.logits)
        quality[cells] = box_ops.iou(predicted.detach(), wanted).clamp(min=0.1)
        counted = ~box_ops.contains(ignore[:, None], self.points).any(0) | (quality > 0)
        focal = F.binary_cross_entropy_with_logits(self.logits, quality, reduction="none")
        focal = focal * (self.logits.sigmoid() - quality).square()
        box = generalized_box_iou_loss(predicted, wanted, reduction="sum")
        return (focal * counted).sum(), box

    @torch.no_grad()
    def _assign(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Give each label the cells near its centre that already predict it best."""
        if not len(labels):
            nothing = labels.new_zeros(0, dtype=torch.long)
            return nothing, nothing
        reach = torch.maximum(box_ops.sizes(labels) / 2, self.cell * 0.8)
        offsets = (self.points - box_ops.centres(labels)[:, None]) / reach[:, None]
        fit = (box_ops.iou(labels[:, None], self.boxes) + 0.05) ** 3 * self.logits.sigmoid() ** 0.3
        fit = fit * (-1.5 * offsets.square().sum(-1)).exp() * (offsets.abs().amax(-1) <= 1)
        cutoff = fit.topk(min(CELLS_PER_LABEL, fit.shape[1])).values[:, -1:]
        best, owners = torch.where(fit >= cutoff, fit, 0).max(0)
        cells = best.nonzero()[:, 0]
        return cells, owners[cells]


class Residual(nn.Module):
    def __init__(self, channels: int, inner: int, dilation: int = 1) -> None:
        super().__init__()
        self.spread = nn.Conv2d(channels, inner, 3, padding=dilation, dilation=dilation)
        self.norm = nn.GroupNorm(8, inner)
        self.merge = nn.Conv2d(inner, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.merge(F.relu(self.norm(self.spread(x))))
        return x + update


def output_layer(channels: int, kinds: int) -> nn.Conv2d:
    """Predicts what `DenseMap.decode` takes for each kind, at first with scores of 0.01."""
    layer = nn.Conv2d(channels, 5 * kinds, 1)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    nn.init.constant_(layer.bias[::5], -math.log(99))
    return layer


class DenseDetector(nn.Module):
    def __init__(self, channels: int = 192, fine_channels: int = 48) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(WIDTH, channels, 1))
        self.near = nn.Sequential(Residual(channels, 128), Residual(channels, 64, 2))
        self.far = nn.Sequential(*(Residual(channels, 64, step) for step in (4, 8, 2)))
        self.upsample = nn.Conv2d(channels, 4 * fine_channels, 1)
        self.refine = Residual(fine_channels, fine_channels)
        self.fine = output_layer(fine_channels, len(FINE_KINDS))
        self.coarse = output_layer(channels, len(COARSE_KINDS))
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Sequence[Frame]) -> list[dict[str, DenseMap]]:
        raw = map_by_shape(
            self._predict, [frame.tokens.permute(1, 2, 0).float() for frame in frames]
        )
        with torch.autocast(self.fine.weight.device.type, enabled=False):
            return [
                {
                    kind: DenseMap.decode(channels, frame)
                    for kind, channels in zip(FINE_KINDS + COARSE_KINDS, maps, strict=True)
                }
                for maps, frame in zip(raw, frames, strict=True)
            ]

    def _predict(self, tokens: Tensor) -> list[tuple[Tensor, ...]]:
        near = self.near(self.reduce(tokens.permute(0, 3, 1, 2)))
        fine = self.fine(F.relu(self.refine(F.pixel_shuffle(self.upsample(near), 2)))).float()
        coarse = self.coarse(F.relu(self.far(near))).float()
        return [
            (*small.split(5), *large.split(5)) for small, large in zip(fine, coarse, strict=True)
        ]


def dense_loss(maps: Sequence[dict[str, DenseMap]], targets: Sequence[Scene]) -> dict[str, Tensor]:
    """A kind that a target leaves at None is unlabelled there, and costs nothing."""
    losses = {}
    for kind in maps[0]:
        terms, count = [], 0
        for predicted, target in zip(maps, targets, strict=True):
            if (labels := getattr(target, kind)) is not None:
                ignore = labels.boxes[:0] if target.ignore is None else target.ignore.boxes
                focal, box = predicted[kind].loss(labels.boxes, ignore)
                terms.append(focal + box)
                count += len(labels)
        if terms:
            weight = 2.0 if kind == "hands" else 1.0
            losses[kind] = weight * torch.stack(terms).sum() / (CELLS_PER_LABEL * max(count, 4))
    return losses
