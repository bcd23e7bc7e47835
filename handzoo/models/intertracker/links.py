"""How well any box fits as the object that a hand touches."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.close_up import coverage, into_window
from handzoo.nn import compatibility
from handzoo.scene import Regions

MEASURES = 19


@dataclass
class LinkEvidence:
    """What one frame says about the objects of its N hands."""

    hands: Tensor
    guesses: Tensor
    """[2, N, 4] object offsets from the interaction branch, and from the close-up."""
    windows: Tensor
    object_maps: Tensor
    """[N, S, S] probability that a part of the hand's window lies in its object's box."""
    detected: Regions
    picture: Tensor
    """The box of the whole frame."""

    def guessed_boxes(self) -> Tensor:
        return box_ops.decode(self.guesses, self.hands).flatten(0, 1)

    def measure(self, boxes: Tensor) -> Tensor:
        """Describe every hand with every box [K, 4], as [N, K, MEASURES]."""
        assert self.detected.scores is not None
        hands, size = self.hands[:, None], self.object_maps.shape[-1]
        boxes = box_ops.from_centres(box_ops.centres(boxes), box_ops.sizes(boxes).clamp(min=1))
        shared = box_ops.areas(box_ops.intersection(hands, boxes))
        shape = shared.shape

        overlaps = box_ops.iou(boxes[:, None], self.detected.boxes)
        support = torch.cat([overlaps**3 * self.detected.scores, boxes[:, :1] * 0], 1).amax(1)

        inside = into_window(boxes, self.windows[:, None]).flatten(0, 1)
        covered = coverage(inside, size).view(*shape, size**2)
        wanted = self.object_maps.flatten(1)[:, None]
        agreed = torch.minimum(covered, wanted).sum(2)

        measures = [
            support.expand(shape),
            (support + 0.02).log().expand(shape),
            shared / box_ops.areas(hands),
            shared / box_ops.areas(boxes),
            (box_ops.gaps(hands, boxes) / box_ops.sizes(hands).amax(-1)).clamp(max=2),
            (box_ops.areas(boxes) / box_ops.areas(hands)).log() / 2,
            agreed / (covered.sum(2) + 1),
            agreed / (wanted.sum(2) + 1),
            wanted.mean(2).expand(shape),
            covered.mean(2),
            (4 * (box_ops.areas(hands) / box_ops.areas(self.picture)).sqrt()).expand(shape),
            (2 * (box_ops.areas(boxes) / box_ops.areas(self.picture)).sqrt()).expand(shape),
            box_ops.iou(hands, boxes),
        ]
        for offsets in self.guesses:
            fit = compatibility(offsets, self.hands, boxes, sigma=1.0)
            guessed = box_ops.decode(offsets, self.hands)[:, None]
            measures += [fit.exp(), (1 - fit).log(), box_ops.iou(guessed, boxes)]
        return torch.stack(measures, -1)


class LinkScorer(nn.Module):
    """Weighs the paper's compatibility score against the other evidence, as logits [N, K]."""

    def __init__(self) -> None:
        super().__init__()
        self.weigh = nn.Sequential(nn.Linear(MEASURES, 32), nn.GELU(), nn.Linear(32, 1))

    def forward(self, measures: Tensor) -> Tensor:
        logits: Tensor = self.weigh(measures)
        return logits[..., 0].float()


def link_loss(logits: Tensor, overlaps: Tensor) -> Tensor:
    """Teach each logit whether its box has an IoU above 0.5 with the true object."""
    wanted = ((overlaps - 0.3) / 0.4).clamp(0, 1)
    losses = nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    return losses / max(logits.numel(), 1)
