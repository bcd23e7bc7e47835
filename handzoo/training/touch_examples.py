"""The crops that teach face touch: which to show, how often, and how they vary."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from handzoo import boxes as box_ops
from handzoo.data.touch_folders import is_sorted_photo
from handzoo.models.close_up import windows_around
from handzoo.models.contact.hand_head import false_alarms, jitter
from handzoo.models.facetouch.face_head import CONTEXT, FaceTargets, face_targets, touch_of
from handzoo.models.facetouch.model import FaceTouch
from handzoo.models.facetouch.people import label_bodies, main_person, stand_in_faces
from handzoo.scene import Hands, People
from handzoo.training import augment
from handzoo.training.views import ViewCache

# Few faces are touched, and a hand in view must not pass for a touch.
SHARES = {
    "touched face": 26,
    "face behind a hand": 14,
    "face near a hand": 14,
    "plain face": 18,
    "touched body": 6,
    "plain body": 8,
    "not a face": 14,
}
CROPS_PER_TOUCH = 10
MIN_EPOCH = 256
MIN_ALARM_SCORE = 0.08
MIN_BODY_SCORE = 0.3
MIN_BODY_SIDE = 32
MAX_TURN = 0.6


@dataclass(frozen=True)
class Example:
    photo: int
    box: Tensor
    """[1, 4] around a face, a body's stand-in for one, or a false alarm."""
    touch: float
    kind: str


@torch.no_grad()
def collect_examples(model: FaceTouch, views: ViewCache) -> list[Example]:
    """Return the labelled faces and bodies. The detector supplies the boxes that labels lack."""
    examples = []
    for photo in tqdm(range(len(views)), "finding people", mininterval=2):
        frame, labels = views.get(photo)
        found: dict[str, People]
        if is_sorted_photo(labels):
            (scene,) = model.analyse([frame])
            labels.hands, (box, is_face) = scene.hands, main_person(scene)
            touch = box.new_tensor([labels.extra["touch"]])
            found = {"face" if is_face else "body": People(box, touch=touch)}
        elif labels.faces is not None:
            maps = model.detector.dense([frame])[0]
            bodies = (labels.bodies or maps["bodies"].detect(MIN_BODY_SCORE, 20)).boxes
            bodies = bodies[box_ops.sizes(bodies).amin(1) >= MIN_BODY_SIDE]
            as_hands = replace(labels, hands=Hands(labels.faces.boxes))
            wrong = false_alarms(
                maps["faces"].detect(MIN_ALARM_SCORE, len(labels.faces) + 3), as_hands
            )
            found = {
                "face": labels.faces,
                "body": People(bodies, touch=label_bodies(bodies, labels)),
                "alarm": People(wrong.boxes, touch=torch.zeros(len(wrong))),
            }
        else:
            continue
        for part, people in found.items():
            boxes = stand_in_faces(people.boxes) if part == "body" else people.boxes
            examples += [
                Example(photo, box, touch, _kind(part, box, touch, labels.hands))
                for box, touch in zip(
                    boxes[:, None], touch_of(people).round().tolist(), strict=True
                )
                if touch in (0, 1)
            ]
    if {example.touch for example in examples if example.kind != "not a face"} != {0, 1}:
        raise ValueError('training needs some faces with "touch": 1 and some with "touch": 0')
    return examples


def _kind(part: str, box: Tensor, touch: float, hands: Hands) -> str:
    if part == "alarm":
        return "not a face"
    if touch or part == "body":
        return f"{'touched' if touch else 'plain'} {part}"
    if (box_ops.gaps(box, hands.boxes) == 0).any():
        return "face behind a hand"
    near = (box_ops.gaps(windows_around(box, CONTEXT), hands.boxes) == 0).any()
    return "face near a hand" if near else "plain face"


def epoch_size(examples: list[Example]) -> int:
    return max(MIN_EPOCH, CROPS_PER_TOUCH * sum(e.kind == "touched face" for e in examples))


def draw_examples(examples: list[Example], count: int) -> list[Example]:
    """Return `count` examples in the proportions of SHARES, repeating as few as possible."""
    groups = {kind: [e for e in examples if e.kind == kind] for kind in SHARES}
    # A kind with under 1% of the examples must not fill its whole share with them.
    shares = {
        kind: SHARES[kind] * min(1, 100 * len(group) / len(examples))
        for kind, group in groups.items()
        if group
    }
    drawn = []
    for kind, share in shares.items():
        group = groups[kind]
        rounds, rest = divmod(max(1, round(count * share / sum(shares.values()))), len(group))
        drawn += group * rounds + random.sample(group, rest)
    return drawn


def augmented_crops(
    views: ViewCache, examples: list[Example], side: int
) -> tuple[Tensor, FaceTargets]:
    crops, targets = zip(*(_augmented(views, each, side) for each in examples), strict=True)
    return augment.recolour(torch.cat(crops)), FaceTargets.cat(targets)


def _augmented(views: ViewCache, example: Example, side: int) -> tuple[Tensor, FaceTargets]:
    frame, labels = views.get(example.photo)
    box = jitter(example.box, 0.8)
    crop, target = frame.crop(windows_around(box, CONTEXT), side), face_targets(box, labels)
    assert target.maps is not None and target.scores is not None
    target.touch = box.new_tensor([example.touch])
    if example.kind.endswith("body"):
        target.scores[:], target.maps[:, 0] = torch.nan, torch.nan
    elif example.kind == "not a face":
        target.touch[target.scores > 0] = torch.nan
    if random.random() < 0.35:
        angle = box.new_empty(1).uniform_(-MAX_TURN, MAX_TURN)
        crop, target.maps = augment.turn(crop, angle), augment.turn(target.maps, angle)
        target.boxes = augment.turn_boxes(target.boxes, angle)
    if random.random() < 0.5:
        crop, target.maps = crop.flip(3), target.maps.flip(3)
        target.boxes = box_ops.mirror(target.boxes, 1)
    # Most touches are in large portraits, so sharpness would give them away.
    if random.random() < 0.5 and box_ops.sizes(box).max() > 50:
        small = F.interpolate(crop, random.randint(28, 80), mode="bilinear", antialias=True)
        crop = F.interpolate(small, side, mode="bilinear")
    return crop, target
