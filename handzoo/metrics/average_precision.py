"""Average precision of boxes, by the protocol that docs/evaluation.md states."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.scene import Regions, Scene

MATCH_IOU = 0.5
EXCUSE_IOU = 0.3
SMALL_FRACTION = 1 / 30


@dataclass
class Outcome:
    """The counted detections of one picture, and how many labels it requires."""

    scores: Tensor
    hits: Tensor
    required: int


def large_enough(boxes: Tensor, labels: Scene) -> Tensor:
    return box_ops.sizes(boxes).amin(-1) > min(labels.width, labels.height) * SMALL_FRACTION


def match(found: Regions, wanted: Tensor, accept: Tensor | None = None) -> Tensor:
    """Return each detection's row in `wanted`, or -1. Better scores choose first.

    `accept` [detections, wanted] rules out pairs whose attributes disagree.
    """
    assert found.scores is not None
    rows = torch.full((len(found),), -1)
    if not len(wanted):
        return rows
    overlaps, nearest = box_ops.iou(found.boxes[:, None], wanted).max(1)
    close = overlaps > MATCH_IOU
    if accept is not None:
        close &= accept[torch.arange(len(found)), nearest]
    for index in found.scores.argsort(descending=True, stable=True).tolist():
        if close[index] and nearest[index] not in rows:
            rows[index] = nearest[index]
    return rows


def judge(
    found: Regions,
    labels: Scene,
    boxes: Tensor,
    truth: Tensor | None = None,
    accept: Tensor | None = None,
) -> Outcome:
    """Score detections against the labelled `boxes` whose `truth` is 1; NaN means unsure."""
    assert found.scores is not None
    truth = torch.ones(len(boxes)) if truth is None else truth
    optional = ~large_enough(boxes, labels) | truth.isnan()
    required = ~optional & (truth > 0.5)
    hits = match(found, boxes[required], None if accept is None else accept[:, required]) >= 0
    excused = (box_ops.iou(found.boxes[:, None], boxes[optional]) > EXCUSE_IOU).any(1)
    if labels.ignore is not None:
        inside = box_ops.contains(labels.ignore.boxes[:, None], box_ops.centres(found.boxes))
        excused |= inside.any(0)
    counted = hits | ~excused
    return Outcome(found.scores[counted], hits[counted], int(required.sum()))


def precision_recall(outcomes: Iterable[Outcome]) -> tuple[Tensor, Tensor]:
    """Return precision and recall after each detection, in order of falling score."""
    listed = list(outcomes)
    order = torch.cat([o.scores for o in listed]).argsort(descending=True, stable=True)
    found = torch.cat([o.hits for o in listed])[order].double().cumsum(0)
    return found / torch.arange(1, len(found) + 1), found / sum(o.required for o in listed)


def all_points(precision: Tensor, recall: Tensor) -> float:
    envelope = precision.flip(0).cummax(0).values.flip(0)
    return float((envelope * recall.diff(prepend=recall.new_zeros(1))).sum())


def average_precision(
    outcomes: Iterable[Outcome], area: Callable[[Tensor, Tensor], float] = all_points
) -> float:
    """Return the area under the precision-recall curve, or NaN if no label is required."""
    listed = list(outcomes)
    if not any(outcome.required for outcome in listed):
        return float("nan")
    return area(*precision_recall(listed))
