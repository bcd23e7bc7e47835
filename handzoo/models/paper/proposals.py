"""The first stage of an R-CNN, and the rules for boxes and examples that both stages follow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, BoxCoder, Matcher
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.rpn import RPNHead, concat_box_prediction_layers
from torchvision.ops import batched_nms

from handzoo import boxes as box_ops

ASPECT_RATIOS = (0.5, 1.0, 2.0)
PROPOSAL_NMS = 0.7
ANCHOR_WEIGHTS = (1.0, 1.0, 1.0, 1.0)

Size = tuple[int, int]
"""Width, height."""


class BoxRules:
    """How boxes are coded, clipped and suppressed."""

    max_log_ratio = math.log(1000 / 16)

    def edges(self, boxes: Tensor) -> Tensor:
        """Return boxes whose width is x2 - x1."""
        return boxes

    def clip(self, boxes: Tensor, size: Size) -> Tensor:
        return box_ops.clip(boxes, *size)

    def encode(self, boxes: Tensor, anchors: Tensor, weights: Sequence[float]) -> Tensor:
        return box_ops.encode(self.edges(boxes), self.edges(anchors)) * boxes.new_tensor(weights)

    def decode(
        self, deltas: Tensor, anchors: Tensor, weights: Sequence[float], size: Size
    ) -> Tensor:
        coder = BoxCoder(weights, self.max_log_ratio)
        return self.clip(coder.decode_single(deltas, self.edges(anchors)), size)

    def suppress(self, boxes: Tensor, scores: Tensor, groups: Tensor, overlap: float) -> Tensor:
        """Return the rows that survive NMS in their group and have an area, best first."""
        edges = self.edges(boxes)
        kept: Tensor = batched_nms(edges, scores, groups, overlap)
        return kept[box_ops.areas(edges[kept]) > 0]


@dataclass(frozen=True)
class Sampling:
    """Which candidate boxes become training examples."""

    positive_iou: float
    negative_iou: float
    count: int
    positive_share: float
    keep_best: bool = False
    """Whether each label's nearest candidate is positive, however poor."""

    def __call__(self, boxes: Tensor, wanted: Tensor, ignore: Tensor) -> tuple[Tensor, ...]:
        """Return the rows of positives, the row of `wanted` for each, and the rows of negatives."""
        matched = torch.full((len(boxes),), Matcher.BELOW_LOW_THRESHOLD, device=boxes.device)
        if len(wanted):
            matcher = Matcher(self.positive_iou, self.negative_iou, self.keep_best)
            matched = matcher(box_ops.iou(wanted[:, None], boxes))
        ignored = box_ops.contains(ignore[:, None], box_ops.centres(boxes)).any(0)
        unclear = ignored | (matched == Matcher.BETWEEN_THRESHOLDS)
        roles = torch.where(matched >= 0, 1, -unclear.long())
        sampler = BalancedPositiveNegativeSampler(self.count, self.positive_share)
        positive, negative = (masks[0].nonzero()[:, 0] for masks in sampler([roles]))
        return positive, matched[positive], negative


ANCHOR_SAMPLING = Sampling(0.7, 0.3, 256, 0.5, keep_best=True)


def centred_anchors(sizes: Sequence[float]) -> Tensor:
    """Return [ratios x sizes, 4] around the origin. Unlike torchvision's, they are not rounded."""
    shapes = [(size / ratio**0.5, size * ratio**0.5) for ratio in ASPECT_RATIOS for size in sizes]
    return box_ops.from_centres(torch.zeros(2), torch.tensor(shapes))


@dataclass
class AnchorScores:
    """The proposal network's output for every anchor of one picture."""

    rules: BoxRules
    anchors: Tensor
    logits: Tensor
    deltas: Tensor
    per_level: list[int]

    @torch.no_grad()
    def propose(self, size: Size, before_nms: int, after_nms: int) -> Tensor:
        """`before_nms` counts for each level, and `after_nms` for all."""
        rows, levels, start = [], [], 0
        for level, logits in enumerate(self.logits.split(self.per_level)):
            rows.append(logits.topk(min(before_nms, len(logits))).indices + start)
            levels.append(torch.full_like(rows[-1], level))
            start += len(logits)
        best = torch.cat(rows)
        boxes = self.rules.decode(self.deltas[best], self.anchors[best], ANCHOR_WEIGHTS, size)
        kept = self.rules.suppress(boxes, self.logits[best], torch.cat(levels), PROPOSAL_NMS)
        return boxes[kept[:after_nms]]

    def loss(self, wanted: Tensor, ignore: Tensor, beta: float) -> Tensor:
        positive, matched, negative = ANCHOR_SAMPLING(self.anchors, wanted, ignore)
        targets = self.rules.encode(wanted[matched], self.anchors[positive], ANCHOR_WEIGHTS)
        box = F.smooth_l1_loss(self.deltas[positive], targets, reduction="sum", beta=beta)
        objectness = F.softplus(torch.cat([-self.logits[positive], self.logits[negative]]))
        return (objectness.sum() + box) / max(1, len(objectness))


class Proposer(nn.Module):
    """torchvision's RPN head, on `cell_anchors` [levels, anchors, 4] at exact `strides`."""

    cell_anchors: Tensor

    def __init__(
        self, channels: int, hidden: int, cell_anchors: Tensor, strides: Sequence[int]
    ) -> None:
        super().__init__()
        self.strides = strides
        self.register_buffer("cell_anchors", cell_anchors, persistent=False)
        self.head = RPNHead(hidden, cell_anchors.shape[1])
        if hidden != channels:
            self.head.conv[0][0] = nn.Conv2d(channels, hidden, 3, padding=1)

    def forward(self, maps: list[Tensor], rules: BoxRules) -> AnchorScores:
        logits, deltas = self.head(maps)
        generator = AnchorGenerator()
        generator.cell_anchors = list(self.cell_anchors)
        grids = [level.shape[2:] for level in maps]
        anchors = generator.grid_anchors(grids, [(step, step) for step in self.strides])
        logits, deltas = concat_box_prediction_layers(logits, deltas)
        per_level = [len(level) for level in anchors]
        return AnchorScores(
            rules, torch.cat(anchors), logits[:, 0].float(), deltas.float(), per_level
        )
