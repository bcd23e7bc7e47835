"""Hands and their links in videos whose labels have boxes but no contacts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from statistics import fmean

from tqdm import tqdm

from handzoo import boxes as box_ops
from handzoo.data.something_else import read_something_else
from handzoo.metrics.average_precision import MATCH_IOU, average_precision, judge, match
from handzoo.metrics.evaluation import Request
from handzoo.models.base import ZooModel
from handzoo.scene import Regions, Scene

TOUCH_IOU = 0.05


def video_link_metrics(frames: Iterable[tuple[Scene, Scene]]) -> dict[str, float]:
    """Score (prediction, labels) pairs.

    `link_accuracy` is over the frames in which a labelled hand overlaps a labelled object. One is
    right if a correctly detected hand is linked to a labelled object; a missed hand is wrong.
    """
    outcomes, linked = [], []
    for predicted, labels in frames:
        hands, objects = labels.hands.boxes, (labels.objects or Regions()).boxes
        outcomes.append(judge(predicted.hands, labels, hands))
        if (box_ops.iou(hands[:, None], objects) > TOUCH_IOU).any():
            links = predicted.touched_boxes()[match(predicted.hands, hands) >= 0]
            linked.append(bool((box_ops.iou(links[:, None], objects) > MATCH_IOU).any()))
    return {
        "hand_ap": average_precision(outcomes),
        "link_accuracy": fmean(linked) if linked else math.nan,
    }


def evaluate_video_links(model: ZooModel, request: Request) -> dict[str, float]:
    """Stream the videos at the model's own threshold, as `handzoo track` does."""

    def frames() -> Iterator[tuple[Scene, Scene]]:
        clips = read_something_else(request.data)
        for video, labels in tqdm(clips.items(), "evaluating", unit="clip"):
            for scene in model.stream(video):
                if scene.frame in labels:
                    yield scene.to("cpu"), labels[scene.frame].scene(scene.width, scene.height)

    return video_link_metrics(frames())
