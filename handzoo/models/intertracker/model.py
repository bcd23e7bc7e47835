"""intertracker: hands, their sides and states, and the objects that they hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

from torch import Tensor, nn

from handzoo.models.base import TrunkModel
from handzoo.models.contact.detector import HandDetector
from handzoo.models.contact.findings import MIN_SCORE
from handzoo.models.frame import Frame, FrameConfig
from handzoo.models.intertracker.following import FollowingModel, Observation
from handzoo.models.intertracker.interaction import InteractionDetector
from handzoo.models.intertracker.memory import TrackingMemory, link
from handzoo.models.intertracker.motion import MotionModule
from handzoo.models.trunk import WIDTH
from handzoo.scene import Scene


@dataclass(frozen=True)
class InterTrackerConfig(FrameConfig):
    min_score: float = MIN_SCORE
    tracker: bool = True
    """False links objects from frame to frame by overlap, without the motion module."""


class InterTracker(TrunkModel, FollowingModel):
    name = "intertracker"
    Config = InterTrackerConfig
    config: InterTrackerConfig

    def __init__(self, config: InterTrackerConfig | None = None) -> None:
        super().__init__(config)
        self.detector = HandDetector()
        self.interaction = InteractionDetector()
        # Under this prefix the keys are siamese_tracker's, whose weights the zoo puts here.
        self.tracking = nn.ModuleDict({"motion": MotionModule(WIDTH)})

    @property
    def motion(self) -> MotionModule:
        return cast(MotionModule, self.tracking["motion"])

    def new_memory(self) -> TrackingMemory:
        return TrackingMemory(self.motion if self.config.tracker else None)

    def observe(self, images: list[Tensor]) -> list[Observation]:
        return self._observe(self.encode(images))

    def _observe(self, frames: list[Frame]) -> list[Observation]:
        findings = self.detector(self.trunk, frames, self.min_score)
        all_cues = map(self.interaction, frames, findings)
        return [
            Observation(Scene(at.width, at.height, cues.hands), cues.candidates, cues.rank, at)
            for at, cues in zip(frames, all_cues, strict=True)
        ]

    def analyse(self, frames: list[Frame]) -> list[Scene]:
        return [link(seen.scene, seen.candidates, seen.rank) for seen in self._observe(frames)]

    def frame_loss(self, frames: list[Frame], targets: list[Scene]) -> dict[str, Tensor]:
        """The detector's losses. The motion module learns from videos, as siamese_tracker."""
        findings = self.detector(self.trunk, frames, self.min_score)
        return {
            **self.detector.loss(self.trunk, frames, targets),
            **{
                f"interaction_{name}": value
                for name, value in self.interaction.loss(frames, findings, targets).items()
            },
        }
