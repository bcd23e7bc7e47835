"""Face AP and face touch, end to end: a touch on a face that was not found is missed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from handzoo import boxes as box_ops
from handzoo.atomic import replacing
from handzoo.data.touch_folders import is_sorted_photo, read_touch_photos
from handzoo.media.photos import read_photo
from handzoo.metrics.average_precision import average_precision, judge, match
from handzoo.metrics.classification import THRESHOLD, classification_metrics, draw_roc
from handzoo.metrics.evaluation import Request
from handzoo.models.base import ZooModel
from handzoo.models.close_up import coverage, into_window
from handzoo.models.facetouch.cover import CoveredScene
from handzoo.models.facetouch.face_head import touch_of
from handzoo.models.facetouch.people import face_rows, label_bodies, main_person, stand_in_faces
from handzoo.models.facetouch.touch_model import TouchModel
from handzoo.models.frame import Frame
from handzoo.scene import Regions, Scene

COVERED_SHARE = 0.9

Decisions = tuple[Tensor, Tensor]
"""Probabilities, and whether each should have been a touch."""


def evaluate_touch(model: ZooModel, request: Request) -> dict[str, float]:
    if not isinstance(model, TouchModel):
        raise ValueError(f"{model.name} does not predict face touches")
    model.start_covering()
    photos = read_touch_photos(request.data, request.sets)
    photos = [photo for photo in photos if photo.faces is not None or is_sorted_photo(photo)]
    if not photos:
        raise ValueError(f"no record of {request.data} labels faces")
    frames = (
        replace(model.encode([read_photo(str(p.source))])[0], width=p.width, height=p.height)
        for p in tqdm(photos, "evaluating", unit="photo")
    )
    figures, curves = measure_touch(model, frames, photos)
    if request.plots is not None:
        with replacing(request.plots / "roc.png") as partial:
            draw_roc(curves).save(partial, "png")
    return figures


@torch.no_grad()
def measure_touch(
    model: TouchModel, frames: Iterable[Frame], photos: Sequence[Scene]
) -> tuple[dict[str, float], dict[str, Decisions]]:
    """Return the figures, and the decisions behind each ROC curve."""
    if is_sorted_photo(photos[0]):
        scores = torch.cat([_touch_of_picture(model, frame) for frame in frames])
        whole = scores.cpu(), torch.tensor([photo.extra["touch"] == 1 for photo in photos])
        return _named("touch", whole), {"pictures": whole}

    outcomes, faces, bodies, alarms, covered = [], [], [], [], []
    for frame, labels in zip(frames, photos, strict=True):
        assert labels.faces is not None
        (scene,) = model.analyse([frame])
        assert isinstance(scene, CoveredScene)
        ranked = model.find_people(frame)[0].to("cpu")
        outcomes.append(judge(ranked, labels, labels.faces.boxes))
        bodies.append(_body_decisions(model, frame, scene, labels))
        covered.append(covered_shares(scene.cover.boxes.cpu(), labels.faces.boxes))
        faces.append(face_decisions(scene.to("cpu"), labels))
        alarms.append(alarms_behind_hands(scene.to("cpu"), labels))
    curves = {"faces": _joined(faces), "bodies": _joined(bodies)}
    figures = {
        "face_ap": average_precision(outcomes),
        **_named("touch", curves["faces"]),
        "hand_overlap_false_alarms": float(torch.cat(alarms).double().mean()),
        "body_f1": classification_metrics(*curves["bodies"])["f1"],
        "faces_covered": float((torch.cat(covered) >= COVERED_SHARE).double().mean()),
    }
    return figures, curves


def face_decisions(scene: Scene, labels: Scene) -> Decisions:
    """Return a row for each counted detection, and a 0 for each touch that none matched."""
    assert scene.faces is not None and labels.faces is not None
    by_touch = Regions(scene.faces.boxes, scene.faces.touch)
    outcome = judge(by_touch, labels, labels.faces.boxes, touch_of(labels.faces))
    missed = (0, outcome.required - int(outcome.hits.sum()))
    return F.pad(outcome.scores, missed), F.pad(outcome.hits, missed, value=True)


def alarms_behind_hands(scene: Scene, labels: Scene) -> Tensor:
    """For each found, untouched face that a hand's box overlaps: was it called touched?"""
    assert scene.faces is not None and labels.faces is not None
    shared = box_ops.intersection(labels.faces.boxes[:, None], labels.hands.boxes)
    tempting = (box_ops.areas(shared) > 0).any(1) & (touch_of(labels.faces) == 0)
    rows = match(scene.faces, labels.faces.boxes)
    return touch_of(scene.faces)[F.pad(tempting, (0, 1))[rows]] >= THRESHOLD


def covered_shares(cover: Tensor, faces: Tensor, grid: int = 16) -> Tensor:
    """Return how much of each face's box lies under the cover's boxes."""
    cells = coverage(into_window(cover, faces[:, None]).flatten(0, 1), grid)
    return F.pad(cells.view(len(faces), len(cover), grid**2), (0, 0, 0, 1)).amax(1).mean(1)


def _body_decisions(model: TouchModel, frame: Frame, scene: Scene, labels: Scene) -> Decisions:
    """Judge the fallback on each found body with a labelled face, as if that face were missed."""
    assert scene.bodies is not None and labels.faces is not None
    scores = model.touch(frame, stand_in_faces(scene.bodies.boxes), scene.hands).cpu()
    boxes = scene.bodies.boxes.cpu()
    truth = label_bodies(boxes, labels)
    known = truth.isfinite() & (face_rows(labels.faces.boxes, boxes) >= 0)
    return scores[known], truth[known] > THRESHOLD


def _touch_of_picture(model: TouchModel, frame: Frame) -> Tensor:
    (scene,) = model.analyse([frame])
    box, is_face = main_person(scene)
    return model.touch(frame, box if is_face else stand_in_faces(box), scene.hands)


def _joined(parts: Sequence[Decisions]) -> Decisions:
    return torch.cat([scores for scores, _ in parts]), torch.cat([truth for _, truth in parts])


def _named(prefix: str, decisions: Decisions) -> dict[str, float]:
    return {f"{prefix}_{k}": value for k, value in classification_metrics(*decisions).items()}
