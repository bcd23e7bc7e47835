"""The evaluation protocols of ContactHands and 100DOH, as their authors' code computes them.

Boxes are moved into VOC's frame, rounded as the authors' result files round them, and compared in
double precision with VOC's inclusive widths.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.data.photos import read_labelled_photos
from handzoo.metrics.average_precision import MATCH_IOU, Outcome, match, precision_recall
from handzoo.metrics.evaluation import RANKING_MIN_SCORE, Request, predict_photos
from handzoo.metrics.interaction import MEASURES
from handzoo.models.base import ZooModel
from handzoo.models.paper.contact_rcnn import ContactRCNNR101
from handzoo.models.paper.doh import PointingHands
from handzoo.scene import CONTACT_STATES, Regions, Scene

DOH_MIN_SCORE = 0.1
CONTACT_HANDS_SHIFT = (1, 1, 0, 0)
DOH_SHIFT = (1, 1, 1, 1)

Outcomes = dict[str, list[Outcome]]


def evaluate_contacthands(model: ZooModel, request: Request) -> dict[str, float]:
    labels = read_labelled_photos(request.data, request.sets)
    # The authors' threshold of 0.7 is a setting of their network, and suits no other's scores.
    min_score = model.min_score if isinstance(model, ContactRCNNR101) else RANKING_MIN_SCORE
    return contacthands_metrics(predict_photos(model, labels, min_score), labels)


def evaluate_doh(model: ZooModel, request: Request) -> dict[str, float]:
    labels = read_labelled_photos(request.data, request.sets)
    return doh_metrics(predict_photos(model, labels, DOH_MIN_SCORE), labels)


def contacthands_metrics(predictions: Sequence[Scene], labels: Sequence[Scene]) -> dict[str, float]:
    outcomes: Outcomes = defaultdict(list)
    for prediction, wanted in zip(predictions, labels, strict=True):
        hands = prediction.hands
        scores = hands.column("scores").double()
        found = Regions(_in_voc(hands.boxes, CONTACT_HANDS_SHIFT, 1), scores)
        boxes, difficult = _in_voc(wanted.hands.boxes, CONTACT_HANDS_SHIFT), _difficult(wanted)
        # Unlike in VOC, difficult hands are required, although none can be found.
        outcomes["hand_ap"].append(_judge(found, boxes, difficult, len(boxes)))
        for state, name in enumerate(CONTACT_STATES):
            truth = wanted.hands.column("contact")[:, state]
            ranked = replace(found, scores=scores * hands.column("contact")[:, state])
            unsure = box_ops.iou(_edges(found.boxes)[:, None], _edges(boxes[truth.isnan()]))
            yes = truth > 0.5
            outcome = _judge(
                ranked[~(unsure > 0).any(1)], boxes[yes], difficult[yes], int(yes.sum())
            )
            outcomes[f"{name}_ap"].append(outcome)
    figures = {name: eleven_points(each) for name, each in outcomes.items()}
    return figures | {"contact_map": fmean(figures[f"{name}_ap"] for name in CONTACT_STATES)}


def doh_metrics(predictions: Sequence[Scene], labels: Sequence[Scene]) -> dict[str, float]:
    outcomes: Outcomes = defaultdict(list)
    for prediction, wanted in zip(predictions, labels, strict=True):
        found = _as_in_doh_files(prediction)
        agrees = _doh_agreements(found, wanted)
        boxes, difficult = _in_voc(wanted.hands.boxes, DOH_SHIFT), _difficult(wanted)
        for name, conditions in MEASURES.items():
            accept = torch.ones_like(agrees["side"])
            for condition in conditions:
                accept &= agrees[condition]
            required = int((~difficult).sum())
            outcomes[name].append(_judge(found.hands, boxes, difficult, required, accept))
        boxes = _in_voc((wanted.objects or Regions()).boxes, DOH_SHIFT)
        difficult = _difficult(wanted, "objects")
        objects = found.objects or Regions(scores=torch.zeros(0))
        outcomes["object_ap"].append(_judge(objects, boxes, difficult, int((~difficult).sum())))
    return {name: eleven_points(each) for name, each in outcomes.items()}


def _as_in_doh_files(prediction: Scene) -> Scene:
    def written(regions: Regions) -> Regions:
        assert regions.scores is not None
        scores = regions.scores.double().round(decimals=3)
        return replace(regions, boxes=_in_voc(regions.boxes, DOH_SHIFT, 1), scores=scores)

    scene = prediction.map_regions(written)
    # doh_detector's hands choose their objects after the rounding. Other models' links stand.
    if isinstance(hands := scene.hands, PointingHands) and scene.objects is not None:
        hands.offsets = hands.offsets.double().round(decimals=3)
        hands.object = hands.choose(scene.objects)
    return scene


def _doh_agreements(found: Scene, labels: Scene) -> dict[str, Tensor]:
    """As [predicted, labelled]. An unknown label reads as a left hand with no contact."""
    touched = labels.touched_boxes()
    if exact := labels.extra.get("touched"):
        touched = torch.tensor([box or [torch.nan] * 4 for box in exact])
    linked, touched = found.touched_boxes()[:, None], _in_voc(touched, DOH_SHIFT)
    neither = linked[..., 0].isnan() & touched[:, 0].isnan()
    right = found.hands.column("right")[:, None]
    return {
        "side": right.isfinite() & ((right > 0.5) == (labels.hands.column("right") > 0.5)),
        "state": found.hands.five_states()[:, None] == labels.hands.five_states().clamp(min=0),
        # This overlap alone is computed without inclusive widths.
        "object": neither | (box_ops.iou(linked, touched) > MATCH_IOU),
    }


def _judge(
    found: Regions, boxes: Tensor, difficult: Tensor, required: int, accept: Tensor | None = None
) -> Outcome:
    """A detection whose nearest label is a difficult one that it matches is not counted."""
    assert found.scores is not None
    scores, found, boxes = found.scores, Regions(_edges(found.boxes), found.scores), _edges(boxes)
    counted = torch.ones(len(found), dtype=torch.bool)
    if len(boxes):
        overlaps, nearest = box_ops.iou(found.boxes[:, None], boxes).max(1)
        counted = ~((overlaps > MATCH_IOU) & difficult[nearest])
    return Outcome(scores[counted], (match(found, boxes, accept) >= 0)[counted], required)


def eleven_points(outcomes: list[Outcome]) -> float:
    """VOC 2007's AP. `step * 0.1` lies just above 0.3, 0.6 and 0.7, as in the authors' code."""
    precision, recall = precision_recall(outcomes)
    return fmean(max(precision[recall >= step * 0.1].tolist(), default=0) for step in range(11))


def _in_voc(boxes: Tensor, shift: Sequence[int], decimals: int = 3) -> Tensor:
    return (boxes.double() + torch.tensor(shift)).round(decimals=decimals)


def _edges(boxes: Tensor) -> Tensor:
    return boxes + torch.tensor([0, 0, 1, 1])


def _difficult(labels: Scene, part: str = "hands") -> Tensor:
    marked = torch.zeros(len(getattr(labels, part) or ()), dtype=torch.bool)
    marked[labels.extra.get("difficult", {}).get(part, [])] = True
    return marked
