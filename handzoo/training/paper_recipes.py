"""The papers' own training: their losses, stages and schedules, with SGD."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.data.tracking import VIDEO, Clip
from handzoo.media.photos import read_photo
from handzoo.models.paper.contact_rcnn import ContactRCNNR101
from handzoo.models.paper.intertracker import InterTrackerR101
from handzoo.models.paper.layer3 import Layer3RCNN
from handzoo.models.paper.neighbours import detect_neighbours
from handzoo.models.paper.rcnn import PaperRCNN
from handzoo.scene import Scene
from handzoo.training.loop import Run, Stage
from handzoo.training.storage import cached
from handzoo.training.tracker_recipe import Sighting, make_example
from handzoo.training.views import View, content_key

CONTACT_STEPS = 300_000
CONTACT_DROPS = (80 / 300, 180 / 300, 200 / 300)
CONTACT_WARMUP = 1 / 300
DETECTOR_EPOCHS = 8
DETECTOR_DROPS = (3 / 8, 6 / 8)
MOTION_STEPS = 25_000
MOTION_DROPS = (0.6, 0.8)
MOTION_BATCH = 8
MAX_FRAME_GAP = 30
# Clipping at so high a norm only keeps one bad picture from wrecking a long run.
_stage = partial(Stage, max_gradient_norm=35.0)


def stepped(drops: Sequence[float], warmup: float = 0.0) -> Callable[[int, int], float]:
    """Divide the rate by ten at each of `drops`. Places are shares of the run."""

    def schedule(step: int, steps: int) -> float:
        warm = min(1.0, (step + 1) / max(1.0, warmup * steps))
        return warm * 0.1 ** sum(step >= round(drop * steps) for drop in drops)

    return schedule


def sgd(module: nn.Module, rate: float) -> torch.optim.Optimizer:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return torch.optim.SGD(trained, rate, momentum=0.9, weight_decay=1e-4)


def start_from_imagenet(model: PaperRCNN, photos: Sequence[Scene]) -> None:
    model.prepare_for_training(photos)


def train_contact(model: ContactRCNNR101, photos: Sequence[Scene], run: Run) -> None:
    @cache
    def neighbours(source: str) -> Tensor:
        with torch.autocast(model.device.type, enabled=False):
            return detect_neighbours([read_photo(source)], model.device)[0]

    def loss(batch: list[Scene], epoch: int) -> dict[str, Tensor]:
        (labels,) = batch
        pixels, objects = read_photo(str(labels.source)), neighbours(str(labels.source))
        if random.random() < 0.5:
            pixels, objects = pixels.flip(2), box_ops.mirror(objects, pixels.shape[2])
            labels = View((0, 0, labels.width, labels.height), mirrored=True).of_labels(labels)
        return model.loss([pixels], [labels], objects=[objects])

    epochs, schedule = CONTACT_STEPS / len(photos), stepped(CONTACT_DROPS, CONTACT_WARMUP)
    run.fit(_stage("detector", model, photos, loss, sgd(model, 1e-3), epochs, 1, schedule))


def train_detector(model: Layer3RCNN, photos: Sequence[Scene], run: Run) -> None:
    """100DOH's recipe, which is also InterTracker's first stage."""
    if not any(photo.touched_boxes().isfinite().any() for photo in photos):
        raise ValueError(
            f"{model.name} learns which object each hand touches, and no hand in this data is "
            "linked to one. For hands and their states alone, train contact_rcnn_r101."
        )
    if isinstance(model, InterTrackerR101):
        # A motion module that was not trained on the final backbone must stay unused.
        model.config = replace(model.config, tracker=False)

    def loss(batch: list[Scene], epoch: int) -> dict[str, Tensor]:
        return model.loss([read_photo(str(labels.source)) for labels in batch], batch)

    schedule = stepped(DETECTOR_DROPS)
    run.fit(_stage("detector", model, photos, loss, sgd(model, 1e-3), DETECTOR_EPOCHS, 1, schedule))


def refuse_new_model(model: InterTrackerR101, clips: Sequence[Clip]) -> None:
    raise ValueError(
        "the motion module trains on a finished detector: run `handzoo train intertracker_r101` "
        "first, and give its folder as --from"
    )


def train_motion(model: InterTrackerR101, clips: Sequence[Clip], run: Run) -> None:
    """InterTracker's second stage: pairs of frames through the frozen backbone."""
    labelled = {
        clip.folder: frames
        for clip in clips
        if len(frames := clip.boxes().isfinite().all(1).nonzero()[:, 0].tolist()) > 1
    }
    if not labelled:
        raise ValueError("no sequence has two labelled frames; GOT-10k's test split has only one")
    usable = [clip for clip in clips if clip.folder in labelled]
    for clip in usable:
        _check_frames(clip)

    def sightings(clip: Clip) -> list[Sighting]:
        frames = labelled[clip.folder]
        at = random.randrange(len(frames))
        near = frames[max(0, at - MAX_FRAME_GAP) : at] + frames[at + 1 : at + 1 + MAX_FRAME_GAP]
        pair = [frames[at], random.choice(near)]
        with torch.no_grad():
            encoded = model.encode(_pictures(clip, pair, run.cache / "frames"))
        return list(map(Sighting, encoded, clip.boxes()[pair, None].to(model.device)))

    def loss(batch: list[Clip], epoch: int) -> dict[str, Tensor]:
        pairs = map(sightings, batch)
        return model.motion.loss([make_example(first, first, second) for first, second in pairs])

    # Repeats fill every batch, however few the sequences are.
    items = usable * (MOTION_BATCH // math.gcd(MOTION_BATCH, len(usable)))
    epochs, schedule = MOTION_STEPS * MOTION_BATCH / len(items), stepped(MOTION_DROPS)
    optimizer = sgd(model.motion, 0.02)
    run.fit(Stage("motion", model.motion, items, loss, optimizer, epochs, MOTION_BATCH, schedule))
    model.config = replace(model.config, tracker=True)


def _check_frames(clip: Clip) -> None:
    files = clip.files()
    if files != [clip.folder / VIDEO] and len(files) != len(clip.labels):
        raise ValueError(f"{clip.folder} has {len(files)} frames and {len(clip.labels)} labels")


def _pictures(clip: Clip, numbers: list[int], folder: Path) -> list[Tensor]:
    """A video is decoded once into `folder`, from where its frames are read in any order."""
    files = clip.files()
    if files != [clip.folder / VIDEO]:
        return [read_photo(files[number]) for number in numbers]
    frames = cached(folder / f"{content_key(str(files[0]))}.pt", partial(list, clip.frames()))
    return [frames[number] for number in numbers]
