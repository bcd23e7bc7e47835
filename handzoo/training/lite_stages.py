"""contact_rcnn_lite's stages. Each learns the labels, and to imitate contact_rcnn's features."""

from __future__ import annotations

import math
import random
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align
from torchvision.transforms.v2.functional import resized_crop

from handzoo import boxes as box_ops
from handzoo.models.close_up import into_window
from handzoo.models.contact.hand_head import hand_loss
from handzoo.models.lite.first_stage import FirstStage, MappedFrame
from handzoo.models.lite.networks import (
    CLOSE_UP_SIDE,
    CLOSE_UP_WIDTH,
    FRAME_WIDTH,
    LiteHandHead,
    MobileNet,
)
from handzoo.models.trunk import WIDTH
from handzoo.scene import Scene
from handzoo.training import augment
from handzoo.training.hand_crops import Proposal, ProposalPool, augmented_crops
from handzoo.training.lite_teacher import Teacher
from handzoo.training.loop import Stage, adamw
from handzoo.training.views import View

TILE_SIDE = 224
WHOLE_SHARE = 0.3
TEACHER_SHARE = 0.4


class Student(nn.Module):
    """A part of the model, with the layer that translates its features into the teacher's."""

    def __init__(self, part: nn.Module, width: int) -> None:
        super().__init__()
        self.part = part
        self.translate = nn.Conv2d(width, WIDTH, 1).to(next(part.parameters()).device)

    def mismatch(self, features: Tensor, wanted: Tensor) -> Tensor:
        """Return the cosine distance at each cell. A cell of zeros teaches nothing."""
        return 1 - (F.normalize(self.translate(features).float()) * F.normalize(wanted)).sum(1)

    def optimizer(self, rate: float, frozen_stages: int) -> torch.optim.Optimizer:
        """The first stages are the costliest to train, and ImageNet's edges need no change."""
        (trunk,) = (module for module in self.modules() if isinstance(module, MobileNet))
        for early in (trunk.conv_stem, trunk.bn1, trunk.blocks[:frozen_stages]):
            early.requires_grad_(False)
        return adamw(self.parameters(), rate)


def frame_stage(
    name: str, student: Student, teacher: Teacher, epochs: float, rate: float
) -> Stage[int]:
    """Most batches are small tiles around hands. The others are large, for people and portraits."""
    first = student.part
    assert isinstance(first, FirstStage)

    def loss(photos: list[int], epoch: int) -> dict[str, Tensor]:
        whole = random.random() < WHOLE_SHARE
        side, photos = (2 * TILE_SIDE, photos[:4]) if whole else (TILE_SIDE, photos)
        tiles, tokens, labels = zip(*(_tile(teacher, photo, side) for photo in photos), strict=True)
        outputs = first.network(augment.recolour(torch.stack(tiles).float()))
        frames = [
            MappedFrame.decode(each, tile, side, side)
            for tile, *each in zip(tiles, *outputs, strict=True)
        ]
        weights = torch.stack([_interest(*each) for each in zip(frames, labels, strict=True)])
        mismatch = student.mismatch(outputs[0], torch.cat(tokens)).flatten(1)
        return {**first.loss(frames, labels), "imitation": 2 * (mismatch * weights).mean()}

    items = [
        photo
        for photo, labels in enumerate(teacher.views.photos)
        for _ in range(1 + min(len(labels.hands), 4) // 2)
    ]
    return Stage(name, student, items, loss, student.optimizer(rate, 1), epochs, batch=16)


def _tile(teacher: Teacher, photo: int, side: int) -> tuple[Tensor, Tensor, Scene]:
    """Return a random square of the photo, the teacher's tokens there, and its labels."""
    frame, labels = teacher.view(photo)
    size = torch.tensor([frame.width, frame.height])
    longer = int(size.max())
    # Small photos are mostly close-ups, which a small tile shows whole only when reduced.
    smallest = 0.9 * side if longer < 400 else 430
    shown = math.exp(random.uniform(math.log(smallest), math.log(max(700, smallest))))
    span = max(1, round(side * longer / shown))
    centre = torch.rand(2) * size
    if len(labels.hands) and random.random() < 0.75:
        hand = box_ops.centres(random.choice(labels.hands.boxes)).cpu()
        centre = hand + (torch.rand(2) - 0.5) * 0.7 * span
    slack = size - span
    x, y = (centre - span / 2).clamp(slack.clamp(max=0), slack.clamp(min=0)).round().int().tolist()
    view = View((x, y, x + span, y + span), mirrored=random.random() < 0.5)

    scale = frame.pixels.shape[2] / frame.width
    top, left, extent = (round(n * scale) for n in (y, x, span))
    tile = resized_crop(frame.pixels, top, left, max(extent, 1), max(extent, 1), [side, side])
    tokens = frame.pool(frame.tokens, labels.hands.boxes.new_tensor([view.window]), side // 16, 1)
    if view.mirrored:
        tile, tokens = tile.flip(-1), tokens.flip(-1)
    return tile, tokens, view.of_labels(labels.to("cpu")).resized(side, side).to(tile.device)


def _interest(frame: MappedFrame, labels: Scene) -> Tensor:
    """Weigh each cell, so that little of a small network goes into imitating scenery."""
    assert labels.bodies is not None
    points = frame.maps["bodies"].points
    on_body, at_hand = (
        box_ops.contains(boxes[:, None], points).any(0)
        for boxes in (labels.bodies.boxes, box_ops.grow(labels.hands.boxes, 2))
    )
    return 0.3 + 0.7 * on_body + 1.5 * at_hand


def close_up_stage(
    name: str, student: Student, teacher: Teacher, alarms: list[Tensor], epochs: float, rate: float
) -> Stage[Proposal | None]:
    head = student.part
    assert isinstance(head, LiteHandHead)
    pool = ProposalPool(teacher.views, alarms, alarm_share=0.8)

    def loss(batch: list[Proposal | None], epoch: int) -> dict[str, Tensor]:
        proposals = pool.draw(batch)
        crops, targets, poses = augmented_crops(teacher.views, proposals, CLOSE_UP_SIDE, samples=1)
        close_ups = head(crops)
        wanted = crops.new_zeros(len(crops), WIDTH, *close_ups.tokens.shape[2:])
        contact = targets.column("contact")
        for row, (proposal, pose) in enumerate(zip(proposals, poses, strict=True)):
            if proposal.hand is not None:
                window, tokens, states = teacher.close_up(proposal.photo, proposal.hand)
                region = into_window(pose.window, window) * tokens.shape[-1]
                moved = roi_align(tokens[None], [region], wanted.shape[-1], 1.0, 1, True)
                wanted[row] = pose.of_crop(moved)[0]
                blend = contact[row].lerp(states, TEACHER_SHARE)
                contact[row] = torch.where(blend.isnan(), states, blend)
        return {
            **hand_loss(close_ups, replace(targets, contact=contact)),
            "imitation": 6 * student.mismatch(close_ups.tokens, wanted).mean(),
        }

    return Stage(name, student, pool.items, loss, student.optimizer(rate, 2), epochs, batch=48)


def students(first: FirstStage, hand: LiteHandHead) -> tuple[Student, Student]:
    return Student(first, FRAME_WIDTH), Student(hand, CLOSE_UP_WIDTH)
