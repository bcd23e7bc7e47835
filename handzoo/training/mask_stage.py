"""Distil the teacher's masks, or learn the records' own, on frozen close-up features."""

from __future__ import annotations

import hashlib
import random
from functools import cache, partial

import torch
from torch import Tensor
from tqdm import tqdm

from handzoo import boxes as box_ops
from handzoo.models.close_up import CROP_SIDE, into_window, windows_around
from handzoo.models.contact.detector import HandDetector, mask_inputs
from handzoo.models.contact.hand_head import CONTEXT, jitter
from handzoo.models.contact.mask_head import mask_loss
from handzoo.training import mask_teacher
from handzoo.training.augment import recolour
from handzoo.training.loop import Run, Stage, adamw
from handzoo.training.storage import cached
from handzoo.training.views import ViewCache

MIN_SIDE = 22
MAX_HANDS = 1500
LOOKS_PER_HAND = 2

Example = tuple[int, Tensor, Tensor]
"""A photo's index, a hand's box in it, and the mask over that box."""


def find_masks(views: ViewCache, run: Run) -> list[Example]:
    """Use the records' own masks if there are any, and otherwise ask the teacher."""
    own = [
        (photo, box, mask)
        for photo, labels in enumerate(views.photos)
        for box, mask in zip(labels.hands.boxes, labels.hands.column("masks"), strict=True)
        if mask.isfinite().all()
    ]
    if own:
        return own[:MAX_HANDS]
    hands = [
        (photo, box)
        for photo, labels in enumerate(views.photos)
        for box in labels.hands.boxes
        if box_ops.sizes(box).min() >= MIN_SIDE
    ]
    hands = random.Random(0).sample(hands, min(MAX_HANDS, len(hands)))
    teacher = cache(partial(mask_teacher.load_teacher, run.device, run.dtype))

    def teach(group: list[tuple[int, Tensor]]) -> Tensor:
        boxes = torch.stack([box for _, box in group]).to(run.device)
        windows = windows_around(boxes, mask_teacher.TILE_CONTEXT)
        tiles = [
            views.get(photo)[0].crop(window[None], mask_teacher.TILE_SIDE)
            for (photo, _), window in zip(group, windows, strict=True)
        ]
        return mask_teacher.segment(teacher(), torch.cat(tiles), into_window(boxes, windows))

    examples = []
    for start in tqdm(range(0, len(hands), mask_teacher.TILES), "mask teacher"):
        group = hands[start : start + mask_teacher.TILES]
        content = repr([(views.key(photo), box.tolist()) for photo, box in group])
        path = run.cache / "masks" / f"{hashlib.sha256(content.encode()).hexdigest()[:24]}.pt"
        masks = cached(path, partial(teach, group))
        examples += [(*hand, mask) for hand, mask in zip(group, masks, strict=True)]
    return [example for example in examples if example[2].isfinite().all()]


def mask_stage(
    detector: HandDetector, views: ViewCache, examples: list[Example], epochs: float
) -> Stage[int]:
    @cache
    @torch.no_grad()
    def look(index: int, number: int) -> tuple[Tensor, ...]:
        photo, box, mask = examples[index]
        frame, _ = views.get(photo)
        boxes, masks = box[None].to(frame.pixels.device), mask[None].to(frame.pixels.device)
        # Seeded apart from the loop, so that a resumed run sees the same looks.
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(index * LOOKS_PER_HAND + number)
            windows = windows_around(jitter(box[None]), CONTEXT).to(boxes.device)
        crop, (inside, pixels) = frame.crop(windows, CROP_SIDE), mask_inputs(frame, boxes, windows)
        if number % 2:
            crop, pixels, masks = crop.flip(3), pixels.flip(3), masks.flip(2)
            inside = box_ops.mirror(inside, 1)
        return detector.hand.encoder(views.trunk, crop)[1], inside, pixels, masks

    def loss(batch: list[int], epoch: int) -> dict[str, Tensor]:
        looks = [look(index, (index + epoch) % LOOKS_PER_HAND) for index in batch]
        # Under bfloat16 autocast, cat refuses float16.
        tokens, boxes, pixels, masks = (
            torch.cat([part.float() for part in column]) for column in zip(*looks, strict=True)
        )
        return {"mask": mask_loss(detector.mask(tokens, boxes, recolour(pixels)), masks)}

    optimizer = adamw(detector.mask.parameters(), 3e-3)
    return Stage("mask", detector.mask, range(len(examples)), loss, optimizer, epochs, batch=16)
