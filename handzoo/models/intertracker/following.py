"""What a detector of hands and candidate objects needs in order to be an InterTracker."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from handzoo.models.base import ZooModel
from handzoo.models.frame import Frame
from handzoo.models.intertracker.memory import Rank, TrackingMemory
from handzoo.scene import Regions, Scene
from handzoo.video import one_frame_late


class Observation(NamedTuple):
    """One picture's hands, before they are linked to objects."""

    scene: Scene
    candidates: Regions
    rank: Rank
    frame: Frame | None = None
    """For the motion module."""


class FollowingModel(ZooModel):
    """Gives `stream` and `handzoo track` identities and a tracking memory."""

    @abstractmethod
    def observe(self, images: list[Tensor]) -> list[Observation]: ...

    def new_memory(self) -> TrackingMemory:
        return TrackingMemory()

    def advance(
        self, images: list[Tensor], times: list[float], state: TrackingMemory | None
    ) -> tuple[list[Scene], TrackingMemory]:
        memory = state or self.new_memory()
        scenes = [
            memory.update(seen.scene, time, seen.candidates, seen.rank, seen.frame)
            for seen, time in zip(self.observe(images), times, strict=True)
        ]
        return scenes, memory

    def stream(
        self, video: str | Path, fps: float | None = None, batch: int | None = None
    ) -> Iterator[Scene]:
        """Yield each frame's scene, with ids. What is seen in a single frame has the id -1."""
        return one_frame_late(super().stream(video, fps, batch))
