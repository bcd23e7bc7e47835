"""contact_rcnn_lite: hands, contact states, faces and touches, in real time on a CPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from handzoo.media.pixels import Images, to_pixel_list
from handzoo.models.close_up import windows_around
from handzoo.models.contact.findings import MIN_SCORE, Findings, find_hands
from handzoo.models.contact.hand_head import (
    CONTEXT,
    TRAITS,
    HandCloseUps,
    HandTargets,
    hand_loss,
    match_targets,
    training_proposals,
)
from handzoo.models.facetouch.face_head import MAX_FACES
from handzoo.models.facetouch.people import find_bodies, hand_evidence
from handzoo.models.facetouch.touch_model import TouchModel
from handzoo.models.frame import Frame, FrameConfig, map_by_shape, scaled
from handzoo.models.lite.first_stage import FirstStage, MappedFrame
from handzoo.models.lite.networks import CLOSE_UP_SIDE, STRIDE, LiteHandHead
from handzoo.scene import CONTACT_STATES, Hands, People, Regions, Scene

CLOSE_UP_SHARE = 0.7
HAND_SHARE = 0.5
FACE_IOU = 0.35


@dataclass(frozen=True)
class LiteConfig(FrameConfig):
    min_score: float = MIN_SCORE
    side: int = 512
    cover_faces: bool = False
    """As facetouch does: add bodies and people's ids, and hide faces in drawings."""


class ContactRCNNLite(TouchModel):
    name = "contact_rcnn_lite"
    Config = LiteConfig
    config: LiteConfig
    cover_score = 0.07

    def __init__(self, config: LiteConfig | None = None) -> None:
        super().__init__(config)
        self.first = FirstStage()
        self.hand = LiteHandHead()

    @property
    def covers_faces(self) -> bool:
        return self.config.cover_faces

    def start_covering(self) -> None:
        self.config = replace(self.config, cover_faces=True)

    def encode(self, images: Images) -> list[Frame]:
        pixels = to_pixel_list(images)
        details, inputs = scaled(pixels, self.config.side, STRIDE, self.device)
        outputs = map_by_shape(lambda batch: zip(*self.first.network(batch), strict=True), inputs)
        return [
            MappedFrame.decode(each, detail, image.shape[2], image.shape[1])
            for each, detail, image in zip(outputs, details, pixels, strict=True)
        ]

    def analyse(self, frames: list[Frame]) -> list[Scene]:
        def look(windows: list[Tensor]) -> HandCloseUps:
            return self._close_ups(frames, windows)

        findings = find_hands(frames, [_mapped(f).maps for f in frames], look, self.min_score)
        return [self._scene(*each) for each in zip(frames, findings, strict=True)]

    def _close_ups(self, frames: list[Frame], windows: list[Tensor]) -> HandCloseUps:
        crops = [
            frame.crop(each, CLOSE_UP_SIDE, samples=1)
            for frame, each in zip(frames, windows, strict=True)
        ]
        close_ups: HandCloseUps = self.hand(torch.cat(crops))
        return close_ups

    def _scene(self, frame: Frame, found: Findings) -> Scene:
        from_close_up = torch.cat([found.close_ups.contact, found.close_ups.traits], 1)
        logits = self.first.hand([frame], [found.hands.boxes]).lerp(from_close_up, CLOSE_UP_SHARE)
        contact, traits = logits.sigmoid().split([len(CONTACT_STATES), len(TRAITS)], 1)
        right, _, on_face = traits.unbind(1)
        hands = Hands(
            found.hands.boxes, found.hands.scores, contact=contact, right=right, on_face=on_face
        )
        if self.covers_faces:
            return self.describe(frame, hands, *self.find_people(frame), {})
        faces = found.maps["faces"].detect(self.min_score, MAX_FACES, FACE_IOU)
        touched = People(faces.boxes, faces.scores, touch=self.touch(frame, faces.boxes, hands))
        return Scene(frame.width, frame.height, replace(hands, on_face=None), faces=touched)

    def find_people(self, frame: Frame) -> tuple[Regions, Regions]:
        maps = _mapped(frame).maps
        faces = maps["faces"].detect(min(self.cover_score, self.min_score), MAX_FACES, FACE_IOU)
        return faces, find_bodies(maps["bodies"], faces)

    def touch(self, frame: Frame, heads: Tensor, hands: Hands) -> Tensor:
        seen: Tensor = self.first.touch([frame], [heads])[:, 0].sigmoid()
        return seen.lerp(hand_evidence(heads, hands), HAND_SHARE)

    def frame_loss(self, frames: list[Frame], targets: list[Scene]) -> dict[str, Tensor]:
        """Both stages' losses against the labels. `handzoo train` also imitates contact_rcnn."""
        mapped = [_mapped(frame) for frame in frames]
        windows, matched = [], []
        for frame, labels in zip(mapped, targets, strict=True):
            proposals = training_proposals(frame.maps["hands"], labels)
            windows.append(windows_around(proposals, CONTEXT))
            matched.append(match_targets(proposals, windows[-1], labels))
        return {
            **self.first.loss(mapped, targets),
            **hand_loss(self._close_ups(frames, windows), HandTargets.cat(matched)),
        }


def _mapped(frame: Frame) -> MappedFrame:
    return cast(MappedFrame, frame)
