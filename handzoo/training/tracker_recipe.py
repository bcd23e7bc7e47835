"""How the motion module is trained: on clips, and on several views of one photo."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.data.tracking import Clip
from handzoo.models.frame import Frame, encode
from handzoo.models.intertracker.motion import Example
from handzoo.models.intertracker.tracker import SiameseTracker
from handzoo.models.trunk import Trunk
from handzoo.scene import Regions, Scene
from handzoo.training.loop import Run, Stage, adamw
from handzoo.training.storage import cached
from handzoo.training.views import ViewCache
from handzoo.weights import file_sha256

CLIP_STRIDE = 3
CLIP_SHARE = 0.3
MIN_EXAMPLES = 1000
OBJECTS_PER_EXAMPLE = 4
MIN_SIDE = 10
ABSENT_SHARE = 0.08


@dataclass
class Sighting:
    """Objects in one frame."""

    frame: Frame
    boxes: Tensor

    def mirrored(self) -> Sighting:
        frame = self.frame
        flipped = replace(frame, tokens=frame.tokens.flip(2), pixels=frame.pixels.flip(2))
        return Sighting(flipped, box_ops.mirror(self.boxes, frame.width))

    def transposed(self) -> Sighting:
        frame = self.frame
        turned = Frame(frame.tokens.mT, frame.pixels.mT, frame.height, frame.width)
        return Sighting(turned, self.boxes[:, [1, 0, 3, 2]])

    def changed(self, amount: float) -> Sighting:
        """Disturb the features, as a new pose does and a new view of the same photo does not."""
        tokens = self.frame.tokens
        gains = 1 + amount * torch.randn_like(tokens[:, :1, :1])
        return Sighting(replace(self.frame, tokens=tokens * gains), self.boxes)


Sampler = Callable[[], list[Sighting]]
"""Draws the first, a recent and the current sighting of the same objects; none if it fails."""


def train(model: SiameseTracker, examples: Sequence[Clip | Scene], run: Run) -> None:
    photos = [_all_boxes_as_objects(each) for each in examples if isinstance(each, Scene)]
    views = ViewCache(
        [photo for photo in photos if photo.objects], model.trunk, run.cache / "views"
    )
    clips = [
        clip_sampler(each, model.trunk, run.cache / "clips")
        for each in examples
        if isinstance(each, Clip)
    ]
    samplers = [photo_sampler(views, index) for index in range(len(views))]
    wanted = max(len(views) * CLIP_SHARE / (1 - CLIP_SHARE), MIN_EXAMPLES - len(views))
    samplers += clips * max(1, round(wanted / max(len(clips), 1)))

    def loss(batch: list[Sampler], epoch: int) -> dict[str, Tensor]:
        drawn = list(filter(None, (sample() for sample in batch)))
        while not drawn:
            drawn = list(filter(None, [random.choice(samplers)()]))
        return model.motion.loss([make_example(*sightings) for sightings in drawn])

    optimizer = adamw(model.motion.parameters(), 4e-3)
    run.fit(Stage("motion", model.motion, samplers, loss, optimizer, epochs=2, batch=4))


def make_example(first: Sighting, recent: Sighting, current: Sighting) -> Example:
    """Add the errors that a tracker makes, which last from its recent box to its next guess."""
    sightings = [first, recent, current]
    for change in (Sighting.mirrored, Sighting.transposed):
        if random.random() < 0.4:
            sightings = [change(each) for each in sightings]
    first, recent, current = sightings

    def noise(spread: float | Tensor, columns: int = 2) -> Tensor:
        return torch.randn_like(current.boxes[:, :columns]) * spread

    def rarely(share: float) -> Tensor:
        return torch.rand_like(current.boxes[:, :1]) < share

    drift = torch.cat([noise(0.04), noise(0.07, 1) + noise(0.07)], 1) * (1 + 2 * rarely(0.25))
    shift = noise(0.08 + 0.2 * rarely(0.35) + 1.5 * rarely(ABSENT_SHARE))
    move = torch.cat([shift, noise(0.06) * (1 + 2 * rarely(0.2))], 1)
    return Example(
        first.frame,
        first.boxes,
        recent.frame,
        box_ops.decode(drift * ~rarely(0.2), recent.boxes),
        current.frame,
        box_ops.decode(drift + move, current.boxes),
        current.boxes,
    )


def _all_boxes_as_objects(photo: Scene) -> Scene:
    parts = (photo.objects, photo.hands, photo.faces, photo.bodies)
    boxes = torch.cat([part.boxes for part in parts if part is not None])
    # The scores are weights to sample by: objects matter most.
    weights = 1.0 + 3 * (torch.arange(len(boxes)) < len(photo.objects or ()))
    objects = Regions(boxes, weights, torch.arange(len(boxes)))
    large = box_ops.sizes(boxes).amin(1) >= MIN_SIDE
    return Scene(photo.width, photo.height, objects=objects[large], source=photo.source)


def photo_sampler(views: ViewCache, index: int) -> Sampler:
    def sample() -> list[Sighting]:
        numbers = random.sample(range(views.count), 3)
        frames, labels = zip(*(views.get(index, number) for number in numbers), strict=True)
        ids = [scene.objects.ids for scene in labels]
        common = labels[0].objects[torch.isin(ids[0], ids[1]) & torch.isin(ids[0], ids[2])]
        if not common:
            return []
        count = min(OBJECTS_PER_EXAMPLE, 2 * len(common))
        chosen = common.ids[common.scores.multinomial(count, replacement=count > len(common))]
        first, recent, current = (
            Sighting(frame, scene.objects.boxes[torch.searchsorted(own, chosen)])
            for frame, scene, own in zip(frames, labels, ids, strict=True)
        )
        # Odd views are mirrored. The first may stay so, as an object that has turned round.
        if (numbers[0] - numbers[2]) % 2 and random.random() < 0.5:
            first = first.mirrored()
        if (numbers[1] - numbers[2]) % 2:
            recent = recent.mirrored()
        return [
            first.changed(random.uniform(0, 1.2)),
            recent.changed(random.uniform(0, 0.6)),
            current,
        ]

    return sample


def clip_sampler(clip: Clip, trunk: Trunk, folder: Path) -> Sampler:
    """Encode every third labelled frame once, and sample from those."""
    device = trunk.positions.device
    boxes = clip.boxes().to(device)
    key = hashlib.sha256("".join(map(file_sha256, clip.files())).encode()).hexdigest()[:24]
    kept = []
    for number, pixels in enumerate(clip.frames()):
        if number % CLIP_STRIDE == 0 and boxes[number].isfinite().all():
            path = folder / f"{key}-{number}.pt"
            cached(path, partial(_encoded, trunk, pixels))
            kept.append((path, number, pixels.shape[2], pixels.shape[1]))

    def sighting(position: int) -> Sighting:
        path, number, width, height = kept[position]
        saved = torch.load(path, map_location=device, mmap=True)
        frame = Frame(saved["tokens"], saved["pixels"], width, height)
        return Sighting(frame, boxes[number].expand(OBJECTS_PER_EXAMPLE, 4))

    def sample() -> list[Sighting]:
        first, current = random.randrange(len(kept)), random.randrange(len(kept))
        recent = min(max(current + random.choice([-4, -2, -1, 1, 2, 4]), 0), len(kept) - 1)
        return [sighting(first), sighting(recent), sighting(current)]

    return sample


def _encoded(trunk: Trunk, pixels: Tensor) -> dict[str, Tensor]:
    (frame,) = encode(trunk, [pixels])
    return {"tokens": frame.tokens.half(), "pixels": frame.pixels}
