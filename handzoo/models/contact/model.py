"""contact_rcnn: hands with masks, sides and four contact states."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from handzoo.boxes import check_count, sizes
from handzoo.models.base import TrunkModel
from handzoo.models.contact.detector import HandDetector
from handzoo.models.contact.findings import MIN_SCORE
from handzoo.models.frame import Frame, FrameConfig
from handzoo.scene import Scene


@dataclass(frozen=True)
class ContactConfig(FrameConfig):
    min_score: float = MIN_SCORE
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
        self, frames: list[Frame], *, objects: Any = None, bodies: Any = None
    ) -> list[Scene]:
        """`objects` and `bodies` replace the detected boxes that hands are paired with.

        Each is a list with one [K, 4] array per picture, or for one picture just its array.
        """
        neighbours: list[dict[str, Tensor]] = [{} for _ in frames]
        for kind, given in (("objects", objects), ("bodies", bodies)):
            if given is not None:
                for slot, boxes in zip(
                    neighbours, boxes_per_frame(kind, given, frames), strict=True
                ):
                    slot[kind] = boxes
        findings = self.detector(self.trunk, frames, self.min_score, neighbours)
        return [
            Scene(frame.width, frame.height, replace(found.hands, portable=None, on_face=None))
            for frame, found in zip(frames, findings, strict=True)
        ]

    def frame_loss(self, frames: list[Frame], targets: list[Scene]) -> dict[str, Tensor]:
        return self.detector.loss(self.trunk, frames, targets)


def boxes_per_frame(kind: str, given: Any, frames: list[Frame]) -> list[Tensor]:
    if len(frames) == 1 and (len(given) != 1 or torch.as_tensor(given[0]).shape == (4,)):
        given = [given]
    if len(given) != len(frames):
        raise ValueError(f"{kind} needs boxes for each of {len(frames)} pictures, got {len(given)}")
    checked = []
    for each in given:
        boxes = torch.as_tensor(each, dtype=torch.float32, device=frames[0].tokens.device)
        boxes = boxes if boxes.numel() else boxes.view(0, 4)
        check_count(boxes, kind)
        if boxes.shape[1:] != (4,) or not (boxes.isfinite().all() & (sizes(boxes) >= 0).all()):
            raise ValueError(f"{kind} must be [K, 4] as x1, y1, x2, y2, got {boxes}")
        checked.append(boxes)
    return checked
