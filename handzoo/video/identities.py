"""Identities that last through a video, for any kind of region."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeVar

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.scene import Regions, Scene

# Distances are in box sides, where a side is the square root of the area.
REACH = 1.0
REACH_PER_SECOND = 4.0
MAX_REACH = 3.0
# A lost region soon stops going the way it went.
MAX_COAST_SECONDS = 0.15
TRAIT_MEMORY = 10
NEWCOMER_COST = 0.3

T = TypeVar("T")


@dataclass(eq=False)
class Track:
    box: Tensor
    """Where it was last seen, at `time`."""
    time: float
    id: int = -1
    """-1 until it has been seen in two frames running."""
    velocity: Tensor = field(default_factory=lambda: torch.zeros(2))
    trait: float = math.nan
    """The recent mean of the traits given to `Identities.update`."""
    sightings: int = 0

    def expected(self, time: float) -> Tensor:
        return self.box + self.velocity.tile(2) * min(time - self.time, MAX_COAST_SECONDS)

    def observe(self, box: Tensor, time: float, trait: float) -> None:
        if time > self.time:
            moved = box_ops.centres(box) - box_ops.centres(self.box)
            self.velocity = self.velocity.lerp(moved / (time - self.time), 0.5)
        self.box, self.time = box, time
        self.sightings += 1
        if math.isnan(self.trait):
            self.trait = trait
        elif not math.isnan(trait):
            self.trait += (trait - self.trait) / min(self.sightings, TRAIT_MEMORY)


class Identities:
    """Follows boxes from frame to frame. A region unseen for over `max_gap` seconds is gone."""

    def __init__(self, max_gap: float = 1.0) -> None:
        self.max_gap = max_gap
        self.tracks: list[Track] = []
        """Those seen in the last frame, and those that may yet come back."""
        self._ids = count()

    def update(self, boxes: Tensor, time: float, traits: Tensor | None = None) -> list[Track]:
        """Return the track of each of one frame's boxes [N, 4].

        `traits` [N] is a probability that stays the same for one identity, such as a hand's side.
        """
        boxes = boxes.detach().cpu()
        traits = torch.full((len(boxes),), math.nan) if traits is None else traits.detach().cpu()
        matches = cheapest_pairs(self._costs(boxes, time, traits)) if self.tracks else {}
        found = []
        for row, box in enumerate(boxes):
            track = self.tracks[matches[row]] if row in matches else Track(box, time)
            track.observe(box, time, float(traits[row]))
            if track.id < 0 and track.sightings > 1:
                track.id = next(self._ids)
            found.append(track)
        self.tracks = found + [
            track
            for track in self.tracks
            if track not in found and track.id >= 0 and time - track.time <= self.max_gap
        ]
        return found

    def _costs(self, boxes: Tensor, time: float, traits: Tensor) -> Tensor:
        """Return [boxes, tracks], infinite where a box is out of a track's reach."""
        expected = torch.stack([track.expected(time) for track in self.tracks])
        unseen, known, newcomer = torch.tensor(
            [(time - track.time, track.trait, track.id < 0) for track in self.tracks]
        ).T
        new, old = (box_ops.areas(b).clamp(min=1).sqrt() for b in (boxes[:, None], expected))
        shift = (box_ops.centres(boxes[:, None]) - box_ops.centres(expected)).norm(dim=-1)
        distance = shift / (new * old).sqrt() + (new / old).log().abs()
        distance += (traits[:, None] - known).abs().nan_to_num() / 2
        reach = (REACH + REACH_PER_SECOND * unseen).clamp(max=MAX_REACH)
        return torch.where(distance <= reach, distance + NEWCOMER_COST * newcomer, math.inf)


def cheapest_pairs(costs: Tensor) -> dict[int, int]:
    """Give rows distinct columns, cheapest pair first, and never at an infinite cost."""
    pairs: dict[int, int] = {}
    allowed = costs.isfinite()
    for row, column in allowed.nonzero()[costs[allowed].argsort(stable=True)].tolist():
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return pairs


def ids_of(tracks: Sequence[Track], device: torch.device | str = "cpu") -> Tensor:
    return torch.tensor([track.id for track in tracks], dtype=torch.long, device=device)


def one_frame_late(items: Iterable[T]) -> Iterator[T]:
    """Yield each item once the next exists, by when its tracks are confirmed or never will be."""
    held: list[T] = []
    try:
        for item in items:
            held.append(item)
            if len(held) > 1:
                yield held.pop(0)
    except Exception:
        # A video that breaks off still gives its last good frame.
        yield from held
        raise
    yield from held


def identify(scenes: Iterable[Scene], part: str = "hands", max_gap: float = 1.0) -> Iterator[Scene]:
    """Give ids to one part of a video's scenes. A region seen in a single frame gets -1."""
    identities = Identities(max_gap)

    def follow(scene: Scene) -> tuple[Scene, list[Track]]:
        regions = getattr(scene, part) or Regions()
        _, time = moment(scene)
        return scene, identities.update(regions.boxes, time, getattr(regions, "right", None))

    for scene, tracks in one_frame_late(map(follow, scenes)):
        if (regions := getattr(scene, part)) is not None:
            named = replace(regions, ids=ids_of(tracks, regions.boxes.device))
            scene = replace(scene, **{part: named})
        yield scene


def moment(scene: Scene) -> tuple[int, float]:
    if scene.frame is None or scene.time is None:
        raise ValueError(f"{scene.source or 'a scene'} has no frame and time: it is not a video")
    return scene.frame, scene.time
