"""100DOH's six measures, and the accuracy of sides and links on the hands that were found."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.metrics.average_precision import MATCH_IOU, Outcome, average_precision, judge, match
from handzoo.scene import Regions, Scene

MEASURES = {
    "hand_ap": (),
    "hand_side_ap": ("side",),
    "hand_state_ap": ("state",),
    "hand_object_ap": ("object",),
    "all_ap": ("side", "state", "object"),
}


def agreements(prediction: Scene, labels: Scene) -> dict[str, Tensor]:
    """Whether each predicted hand agrees with each labelled one, as [predicted, labelled]."""
    found, wanted = prediction.hands, labels.hands
    linked, touched = prediction.touched_boxes()[:, None], labels.touched_boxes()
    neither = linked[..., 0].isnan() & touched[:, 0].isnan()
    return {
        "side": (found.column("right")[:, None] >= 0.5) == (wanted.column("right") >= 0.5),
        "state": found.five_states()[:, None] == wanted.five_states(),
        "object": neither | (box_ops.iou(linked, touched) > MATCH_IOU),
    }


def _unsure(labels: Scene) -> dict[str, Tensor]:
    holds = labels.hands.column("contact")[:, 3]
    return {
        "side": labels.hands.column("right").isnan(),
        "state": labels.hands.five_states() < 0,
        "object": (holds != 0) & labels.touched_boxes()[:, 0].isnan(),
    }


def interaction_metrics(predictions: Sequence[Scene], labels: Sequence[Scene]) -> dict[str, float]:
    outcomes: dict[str, list[Outcome]] = {name: [] for name in (*MEASURES, "object_ap")}
    sides, links = [], []
    for prediction, wanted in zip(predictions, labels, strict=True):
        hands, boxes = prediction.hands, wanted.hands.boxes
        agrees, unsure = agreements(prediction, wanted), _unsure(wanted)
        for name, conditions in MEASURES.items():
            truth, accept = torch.ones(len(boxes)), torch.ones_like(agrees["side"])
            for condition in conditions:
                truth[unsure[condition]] = torch.nan
                accept &= agrees[condition]
            outcomes[name].append(judge(hands, wanted, boxes, truth, accept))
        objects = prediction.objects or Regions(scores=torch.zeros(0))
        outcomes["object_ap"].append(judge(objects, wanted, (wanted.objects or Regions()).boxes))

        owners = match(hands, boxes)
        rows, owners = (owners >= 0).nonzero()[:, 0], owners[owners >= 0]
        sides.append(agrees["side"][rows, owners][~unsure["side"][owners]])
        links.append(agrees["object"][rows, owners][wanted.touched_boxes()[owners, 0].isfinite()])
    return {
        **{name: average_precision(each) for name, each in outcomes.items()},
        "side_accuracy": float(torch.cat(sides).double().mean()),
        "link_accuracy": float(torch.cat(links).double().mean()),
    }
