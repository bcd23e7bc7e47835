"""What a second stage learns from: close-ups of labelled hands and of a first stage's mistakes."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.models.close_up import windows_around
from handzoo.models.contact.hand_head import (
    CONTEXT,
    HandTargets,
    false_alarms,
    jitter,
    match_targets,
)
from handzoo.models.dense import DenseMap
from handzoo.models.frame import Frame
from handzoo.training import augment
from handzoo.training.views import ViewCache, mirror_appearance

MAX_TURN = 0.5
MIN_ALARM_SCORE = 0.08


@torch.no_grad()
def mine_false_alarms(
    scout: Callable[[Frame], dict[str, DenseMap]], views: ViewCache
) -> list[Tensor]:
    """Return each photo's wrong hand proposals as [K, 5]: the box, then the score."""
    alarms = []
    for photo in range(len(views)):
        frame, labels = views.get(photo)
        wrong = false_alarms(scout(frame)["hands"].detect(MIN_ALARM_SCORE, 20), labels)
        assert wrong.scores is not None
        alarms.append(torch.cat([wrong.boxes, wrong.scores[:, None]], 1))
    return alarms


@dataclass(frozen=True)
class Proposal:
    photo: int
    box: Tensor
    hand: int | None = None
    """The row of a labelled hand in its photo."""


class ProposalPool:
    """An epoch shows each labelled hand once, and `alarm_share` times as many false alarms."""

    def __init__(self, views: ViewCache, alarms: list[Tensor], alarm_share: float) -> None:
        hands = [
            Proposal(photo, box, row)
            for photo, labels in enumerate(views.photos)
            for row, box in enumerate(labels.hands.boxes)
        ]
        self.wrong = [Proposal(photo, row[:4]) for photo, rows in enumerate(alarms) for row in rows]
        self.odds = torch.cat(alarms)[:, 4].pow(1.5).cumsum(0).tolist()
        self.items = [*hands, *[None] * (int(len(hands) * alarm_share) if self.wrong else 0)]

    def draw(self, batch: list[Proposal | None]) -> list[Proposal]:
        """Put a false alarm in the place of each None, favouring the confident ones."""
        return [item or random.choices(self.wrong, cum_weights=self.odds)[0] for item in batch]


@dataclass(frozen=True)
class Pose:
    """Where a crop was cut from its photo, and how it was then turned and mirrored."""

    window: Tensor
    angle: Tensor | None
    mirrored: bool

    def of_crop(self, crop: Tensor) -> Tensor:
        crop = crop if self.angle is None else augment.turn(crop, self.angle)
        return crop.flip(3) if self.mirrored else crop

    def of_boxes(self, boxes: Tensor) -> Tensor:
        boxes = boxes if self.angle is None else augment.turn_boxes(boxes, self.angle)
        return box_ops.mirror(boxes, 1) if self.mirrored else boxes


def augmented_crops(
    views: ViewCache, proposals: list[Proposal], side: int, samples: int = 3
) -> tuple[Tensor, HandTargets, list[Pose]]:
    crops, targets, poses = [], [], []
    for proposal in proposals:
        frame, labels = views.get(proposal.photo)
        box = jitter(proposal.box[None].to(frame.pixels.device))
        window = windows_around(box, CONTEXT)
        window = box_ops.grow(window, (torch.randn_like(box[:, :2]) * 0.06).exp())
        angle = box.new_empty(1).uniform_(-MAX_TURN, MAX_TURN) if random.random() < 0.3 else None
        pose = Pose(window, angle, mirrored=random.random() < 0.5)
        target = match_targets(box, window, labels)
        assert target.touched is not None
        target.boxes, target.touched = pose.of_boxes(target.boxes), pose.of_boxes(target.touched)
        crops.append(pose.of_crop(frame.crop(window, side, samples)))
        targets.append(mirror_appearance(target) if pose.mirrored else target)
        poses.append(pose)
    return augment.recolour(torch.cat(crops)), HandTargets.cat(targets), poses
