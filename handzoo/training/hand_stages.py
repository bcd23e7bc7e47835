"""The stages that train the shared hand detector, each on cached views of the photos."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.models.close_up import CROP_SIDE, windows_around
from handzoo.models.contact.context_head import ContextHead, Pairing, find_neighbours
from handzoo.models.contact.hand_head import (
    CONTEXT,
    HandHead,
    HandTargets,
    false_alarms,
    hand_loss,
    jitter,
    match_targets,
)
from handzoo.models.dense import DenseDetector, dense_loss
from handzoo.nn import contact_loss
from handzoo.training import augment
from handzoo.training.loop import Stage, adamw
from handzoo.training.views import ViewCache, mirror_appearance

MAX_TURN = 0.5
MIN_ALARM_SCORE = 0.08


def dense_stage(name: str, dense: DenseDetector, views: ViewCache, epochs: float) -> Stage[int]:
    def loss(photos: list[int], epoch: int) -> dict[str, Tensor]:
        frames, labels = zip(*(views.in_turn(photo, epoch) for photo in photos), strict=True)
        return dense_loss(dense(frames), labels)

    optimizer = adamw(dense.parameters(), 2e-3, decay=0.1)
    return Stage(name, dense, range(len(views)), loss, optimizer, epochs, batch=8)


@torch.no_grad()
def mine_false_alarms(scout: DenseDetector, views: ViewCache) -> list[Tensor]:
    """Return each photo's wrong hand proposals as [K, 5]: the box, then the score."""
    alarms = []
    for photo in range(len(views)):
        frame, labels = views.get(photo)
        wrong = false_alarms(scout([frame])[0]["hands"].detect(MIN_ALARM_SCORE, 20), labels)
        assert wrong.scores is not None
        alarms.append(torch.cat([wrong.boxes, wrong.scores[:, None]], 1))
    return alarms


@dataclass(frozen=True)
class Proposal:
    photo: int
    box: Tensor


def hand_stage(
    head: HandHead, views: ViewCache, alarms: list[Tensor], epochs: float
) -> Stage[Proposal | None]:
    """An epoch shows each labelled hand once, and half as many false alarms (the None items)."""
    hands = [
        Proposal(photo, box)
        for photo, labels in enumerate(views.photos)
        for box in labels.hands.boxes
    ]
    wrong = [Proposal(photo, row[:4]) for photo, rows in enumerate(alarms) for row in rows]
    odds = torch.cat(alarms)[:, 4].pow(1.5).cumsum(0).tolist()

    def loss(batch: list[Proposal | None], epoch: int) -> dict[str, Tensor]:
        chosen = [item or random.choices(wrong, cum_weights=odds)[0] for item in batch]
        crops, targets = _augmented_crops(views, chosen)
        return hand_loss(head(views.trunk, crops), targets)

    optimizer = adamw(head.encoder.parameters(), 2e-3, decay=0.02)
    readers = [p for name, p in head.named_parameters() if not name.startswith("encoder")]
    optimizer.add_param_group({"params": readers, "lr": 6e-4, "weight_decay": 0.05})
    items = [*hands, *[None] * (len(hands) // 2 if wrong else 0)]
    return Stage("hand", head, items, loss, optimizer, epochs, batch=32)


def _augmented_crops(views: ViewCache, proposals: list[Proposal]) -> tuple[Tensor, HandTargets]:
    crops, targets = [], []
    for proposal in proposals:
        frame, labels = views.get(proposal.photo)
        box = jitter(proposal.box[None].to(frame.pixels.device))
        window = windows_around(box, CONTEXT)
        window = box_ops.grow(window, (torch.randn_like(box[:, :2]) * 0.06).exp())
        crop, target = frame.crop(window, CROP_SIDE), match_targets(box, window, labels)
        assert target.touched is not None
        if random.random() < 0.3:
            angle = box.new_empty(1).uniform_(-MAX_TURN, MAX_TURN)
            crop = augment.turn(crop, angle)
            target.boxes = augment.turn_boxes(target.boxes, angle)
            target.touched = augment.turn_boxes(target.touched, angle)
        if random.random() < 0.5:
            crop = crop.flip(3)
            target.boxes = box_ops.mirror(target.boxes, 1)
            target.touched = box_ops.mirror(target.touched, 1)
            target = mirror_appearance(target)
        crops.append(crop)
        targets.append(target)
    return augment.recolour(torch.cat(crops)), HandTargets.cat(targets)


def remembered_neighbours(
    dense: DenseDetector, views: ViewCache
) -> Callable[[int, int], list[Tensor]]:
    """Return a look-up of the objects and people that `dense` finds in a photo's view."""

    @cache
    def neighbours(photo: int, number: int) -> list[Tensor]:
        with torch.no_grad():
            return find_neighbours(dense.eval()([views.get(photo, number)[0]])[0])

    return neighbours


def context_stage(
    name: str,
    head: ContextHead,
    views: ViewCache,
    neighbours: Callable[[int, int], list[Tensor]],
    epochs: float = 6,
) -> Stage[int]:
    def loss(photos: list[int], epoch: int) -> dict[str, Tensor]:
        pairings, contact = [], []
        for photo in photos:
            number = views.number_in_turn(photo, epoch)
            frame, labels = views.get(photo, number)
            hands = jitter(labels.hands.boxes, 0.6)
            pairings.append(Pairing(frame, hands, neighbours(photo, number)))
            contact.append(labels.hands.column("contact"))
        return {"contact": contact_loss(head(pairings), torch.cat(contact))}

    labelled = [
        photo
        for photo, labels in enumerate(views.photos)
        if labels.hands.column("contact").isfinite().any()
    ]
    optimizer = adamw(head.parameters(), 1e-3, decay=0.1)
    return Stage(name, head, labelled, loss, optimizer, epochs, batch=16)
