"""contact_rcnn: hands with masks, sides and four contact states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from handzoo.models.base import TrunkModel
from handzoo.models.contact.detector import HandDetector
from handzoo.models.frame import Frame
from handzoo.scene import Scene


@dataclass(frozen=True)
class ContactConfig:
    min_score: float = 0.45
    affinity: bool = True
    spatial: bool = True


class ContactRCNN(TrunkModel):
    name = "contact_rcnn"
    Config = ContactConfig
    config: ContactConfig

    def __init__(self, config: ContactConfig | None = None) -> None:
        super().__init__(config)
        self.detector = HandDetector(affinity=self.config.affinity, spatial=self.config.spatial)

    def analyse(
        self, frames: Sequence[Frame], *, objects: Any = None, bodies: Any = None
    ) -> list[Scene]:
        """`objects` and `bodies` replace the detected boxes that hands are paired with.

        Each is a list with one [K, 4] array per picture, or for one picture just its array.
        """
        neighbours: list[dict[str, Tensor]] = [{} for _ in frames]
        for kind, given in (("objects", objects), ("bodies", bodies)):
            if given is not None:
                for slot, boxes in zip(neighbours, _per_frame(kind, given, frames), strict=True):
                    slot[kind] = boxes
        findings = self.detector(self.trunk, frames, self.min_score, neighbours)
        return [
            Scene(frame.width, frame.height, replace(found.hands, portable=None, on_face=None))
            for frame, found in zip(frames, findings, strict=True)
        ]

    def frame_loss(self, frames: Sequence[Frame], targets: Sequence[Scene]) -> dict[str, Tensor]:
        return self.detector.loss(self.trunk, frames, targets)
