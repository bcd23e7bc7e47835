"""siamese_tracker: InterTracker's motion module alone, for any boxes."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.media.pixels import Picture, to_pixels
from handzoo.models.base import TrunkModel
from handzoo.models.frame import Frame, FrameConfig
from handzoo.models.intertracker.motion import Example, MotionModule, TrackState
from handzoo.models.trunk import WIDTH
from handzoo.scene import Regions, Scene


class SiameseTracker(TrunkModel):
    name = "siamese_tracker"
    Config = FrameConfig

    def __init__(self, config: FrameConfig | None = None) -> None:
        super().__init__(config)
        self.motion = MotionModule(WIDTH)

    @torch.no_grad()
    def start(self, image: Picture, boxes: Any) -> TrackState:
        """Begin to follow `boxes` [K, 4], given as x1, y1, x2, y2 in the image's pixels."""
        (frame,) = self.encode([to_pixels(image)])
        return self.motion.start(frame, _checked(boxes, frame))

    @torch.no_grad()
    def step(self, image: Picture, state: TrackState) -> TrackState:
        """Return the tracks in the next image, with their `boxes` [K, 4] and `scores` [K]."""
        pixels = to_pixels(image)
        return self.motion.step(self.encode([pixels])[0], state) if len(state) else state

    def analyse(self, frames: list[Frame], *, boxes: Any = None) -> list[Scene]:
        """Follow `boxes` from the first picture through the others, as each scene's `objects`."""
        if boxes is None:
            raise ValueError(
                f"{self.name} detects nothing: give it boxes, with start(image, boxes) and then "
                "step(image, state). To find hands and objects, load intertracker."
            )
        states = [self.motion.start(frames[0], _checked(boxes, frames[0]))]
        for frame in frames[1:]:
            states.append(self.motion.step(frame, states[-1]))
        ids = torch.arange(len(states[0]), device=self.device)
        return [
            Scene(
                frame.width,
                frame.height,
                objects=Regions(state.boxes, state.scores, ids)[state.scores >= self.min_score],
            )
            for frame, state in zip(frames, states, strict=True)
        ]

    def frame_loss(self, frames: list[Frame], targets: list[Scene]) -> dict[str, Tensor]:
        """The pictures follow one another in a video; the targets list the same `objects`."""
        boxes = [(target.objects or Regions()).boxes for target in targets]
        if len(frames) < 2 or {len(each) for each in boxes} != {len(boxes[0]) or None}:
            raise ValueError("expected two or more frames whose targets list the same objects")
        return self.motion.loss(
            [
                Example(frames[0], boxes[0], before, earlier, frame, earlier, now)
                for (before, earlier), (frame, now) in pairwise(zip(frames, boxes, strict=True))
            ]
        )


def _checked(boxes: Any, frame: Frame) -> Tensor:
    given = torch.as_tensor(boxes).detach().to(frame.tokens.device, torch.float32)
    if given.numel() and (given.ndim > 2 or given.shape[-1:] != (4,)):
        raise ValueError(f"expected boxes [K, 4], got {list(given.shape)}")
    given = given.reshape(-1, 4)
    box_ops.check_count(given, "boxes")
    usable = box_ops.areas(box_ops.clip(given, frame.width, frame.height)) > 0
    if len(bad := given[~(usable & given.isfinite().all(1))]):
        raise ValueError(
            f"the box {bad[0].tolist()} covers none of the {frame.width}x{frame.height} picture; "
            "expected x1, y1, x2, y2 in pixels"
        )
    return given
