"""Which face belongs to which body, and which hand to which head."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.models.dense import DenseMap
from handzoo.models.facetouch.face_head import CONTEXT, touch_of
from handzoo.scene import Hands, People, Regions, Scene
from handzoo.video.identities import cheapest_pairs

MIN_BODY_PROPOSAL = 0.25
MAX_BODIES = 100
MIN_FACE_INSIDE = 0.7
HAND_REACH = 1.2
SURE_SCORE = 0.5
NESTED_SHARE = 0.6
NESTED_PENALTY = 0.6


def above(regions: Regions, min_score: float) -> Regions:
    assert regions.scores is not None
    return regions[regions.scores >= min_score]


def face_rows(faces: Tensor, bodies: Tensor, scores: Tensor | None = None) -> Tensor:
    """Return the row of each body's face, or -1. No face goes to two bodies.

    The bodies' `scores` keep a weak copy of a body from taking its face.
    """
    inside = box_ops.areas(box_ops.intersection(bodies[:, None], faces)) / box_ops.areas(faces)
    size = box_ops.sizes(bodies)[:, None]
    below_top = (faces[:, 1] - bodies[:, None, 1]).abs() / box_ops.sizes(faces)[:, 1]
    off_centre = (box_ops.centres(faces) - box_ops.centres(bodies)[:, None]).abs() / size
    # A head is about a seventh of its person, so a far smaller one is somebody's behind them.
    too_small = (size.amax(-1) / box_ops.sizes(faces).amax(-1) / 9).log().relu()
    costs = below_top + off_centre[..., 0] + 3 * too_small
    if scores is not None:
        costs -= 3 * scores.log()[:, None]
    pairs = cheapest_pairs(torch.where(inside >= MIN_FACE_INSIDE, costs, torch.inf))
    rows = [pairs.get(body, -1) for body in range(len(bodies))]
    return torch.tensor(rows, dtype=torch.long, device=bodies.device)


def find_bodies(bodies: DenseMap, faces: Regions) -> Regions:
    return rescore_bodies(bodies.detect(MIN_BODY_PROPOSAL, MAX_BODIES), faces)


def rescore_bodies(bodies: Regions, faces: Regions) -> Regions:
    """Trust a body more if it has a sure face, and less if it mostly repeats a better body."""
    faces = above(faces, SURE_SCORE)
    assert bodies.scores is not None and faces.scores is not None
    rows = face_rows(faces.boxes, bodies.boxes, bodies.scores)
    scores = bodies.scores.maximum((bodies.scores * F.pad(faces.scores, (0, 1))[rows]).sqrt())
    areas = box_ops.areas(bodies.boxes)
    shared = box_ops.areas(box_ops.intersection(bodies.boxes[:, None], bodies.boxes))
    nested = shared > NESTED_SHARE * torch.minimum(areas[:, None], areas)
    rank = scores + (rows >= 0)
    repeats = (nested & (rank[:, None] < rank)).any(1) & (rows < 0)
    return Regions(bodies.boxes, torch.where(repeats, scores * NESTED_PENALTY, scores))


def head_regions(bodies: Tensor) -> Tensor:
    """Return the part of each body's box that holds its head, whatever the pose.

    That is the top of an upright person, and all of one who lies down or fills the picture.
    """
    width, height = box_ops.sizes(bodies).unbind(-1)
    depth = torch.maximum(width, height / 3).minimum(height)
    return torch.cat([bodies[:, :3], (bodies[:, 1] + depth)[:, None]], 1)


def stand_in_faces(bodies: Tensor) -> Tensor:
    """Return boxes whose close-ups show each body's head, shoulders and raised arms."""
    return box_ops.grow(head_regions(bodies), 1.1 / CONTEXT)


def hand_evidence(heads: Tensor, hands: Hands) -> Tensor:
    """Return the highest `on_face` among the hands at each head. A hand has one head."""
    shared = box_ops.iou(box_ops.grow(heads, HAND_REACH)[:, None], hands.boxes)
    own = (shared > 0) & (shared == F.pad(shared, (0, 0, 0, 1)).amax(0))
    return F.pad(own * hands.column("on_face"), (0, 1)).amax(1)


def label_bodies(bodies: Tensor, labels: Scene) -> Tensor:
    """Give each body the touch of the labelled face inside it.

    One without a face gets 0, or NaN if it reaches a hand that may be on a face.
    """
    faces = labels.faces or People()
    rows = face_rows(faces.boxes, bodies)
    suspects = labels.hands.boxes[labels.hands.column("on_face") != 0]
    suspects = torch.cat([suspects, faces.boxes[touch_of(faces) != 0]])
    unsure = (box_ops.gaps(bodies[:, None], suspects) == 0).any(1)
    of_face = F.pad(touch_of(faces), (0, 1))[rows]
    return torch.where((rows < 0) & unsure, torch.nan, of_face)


def main_person(scene: Scene) -> tuple[Tensor, bool]:
    """Return the box [1, 4] that a whole picture's label is about, and whether it is a face.

    That is the largest face, or else the largest body, or else the picture.
    """
    for people in (scene.faces, scene.bodies):
        if people:
            return people.boxes[box_ops.areas(people.boxes).argmax()][None], people is scene.faces
    return scene.hands.boxes.new_tensor([[0, 0, scene.width, scene.height]]), False


def given_people(given: Mapping[str, Any], device: torch.device) -> dict[str, People]:
    """Check what a caller's detector returned."""
    if not isinstance(given, Mapping) or given.keys() - {"faces", "bodies"}:
        raise ValueError(
            f'a detector must return a dict of "faces" and "bodies", got {given!r:.80}'
        )
    people = {}
    for kind, boxes in given.items():
        rows = torch.as_tensor(boxes, dtype=torch.float32, device=device)
        rows = rows if rows.numel() else rows.view(0, 4)
        box_ops.check_count(rows, kind)
        shaped = rows.shape[1:] in ((4,), (5,))
        if not (shaped and rows.isfinite().all() and (box_ops.sizes(rows[:, :4]) > 0).all()):
            raise ValueError(f"{kind} must be rows of x1, y1, x2, y2 and maybe a score, got {rows}")
        people[kind] = People(rows[:, :4], F.pad(rows, (0, 1), value=1)[:, 4].clamp(0, 1))
    return people
