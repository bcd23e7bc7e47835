"""facetouch: faces and people, each with the probability that their own hand is on their face."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from handzoo.drawing.masks import stretch
from handzoo.media.pixels import Images, to_pixel_list
from handzoo.models.base import TrunkModel
from handzoo.models.close_up import CROP_SIDE, windows_around
from handzoo.models.contact.detector import HandDetector
from handzoo.models.contact.hand_head import jitter
from handzoo.models.dense import DenseMap
from handzoo.models.facetouch.classifier import TouchClassifier
from handzoo.models.facetouch.cover import CoveredScene, cover_of
from handzoo.models.facetouch.encoders import DEFAULT_ENCODER
from handzoo.models.facetouch.face_head import (
    CONTEXT,
    FaceHead,
    FaceTargets,
    face_loss,
    face_targets,
    touch_of,
)
from handzoo.models.facetouch.people import (
    face_rows,
    find_bodies,
    hand_evidence,
    stand_in_faces,
)
from handzoo.models.facetouch.touch_model import TouchModel
from handzoo.models.frame import Frame, FrameConfig
from handzoo.nn import FocalLoss
from handzoo.scene import Hands, People, Regions, Scene

HAND_SCORE = 0.35
HAND_SHARE = 0.4

Detector = Callable[[Tensor], Mapping[str, Any]]
"""Takes uint8 RGB [3, H, W]; returns "faces", "bodies" or both as [K, 4], or [K, 5] with scores."""


@dataclass(frozen=True)
class FaceTouchConfig(FrameConfig):
    min_score: float = 0.45
    encoder: str = DEFAULT_ENCODER
    regime: str = "contrastive"


class FaceTouch(TrunkModel, TouchModel):
    name = "facetouch"
    Config = FaceTouchConfig
    config: FaceTouchConfig

    def __init__(self, config: FaceTouchConfig | None = None) -> None:
        super().__init__(config)
        self.detector = HandDetector()
        self.face = FaceHead()
        self.classifier = TouchClassifier(self.config.encoder, self.config.regime)
        self.people_detector: Detector | None = None
        """Set it to report another detector's faces or bodies. Ours are still covered."""

    @property
    def reads_close_ups(self) -> bool:
        return self.config.encoder == DEFAULT_ENCODER

    def forward(self, images: Images, **options: Any) -> list[Scene]:
        if self.people_detector is not None:
            options["given"] = [self.people_detector(each) for each in to_pixel_list(images)]
        return super().forward(images, **options)

    def analyse(
        self, frames: list[Frame], *, given: list[Mapping[str, Any]] | None = None
    ) -> list[Scene]:
        findings = self.detector(self.trunk, frames, HAND_SCORE)
        return [
            self.describe(frame, found.hands, *self.find_people(frame, found.maps), theirs)
            for frame, found, theirs in zip(
                frames, findings, given or [{}] * len(frames), strict=True
            )
        ]

    def find_people(
        self, frame: Frame, maps: dict[str, DenseMap] | None = None
    ) -> tuple[Regions, Regions]:
        maps = maps or self.detector.dense([frame])[0]
        faces = self.face.find(self.trunk, frame, maps["faces"])
        return faces, find_bodies(maps["bodies"], faces)

    @torch.no_grad()
    def hide_faces(self, scene: Scene) -> CoveredScene:
        """Return any model's scene, which must hold its `image`, as one that draws no faces."""
        assert scene.image is not None
        (frame,) = self.encode([scene.image])
        frame = replace(frame, width=scene.width, height=scene.height)
        cover = cover_of(*self.find_people(frame), self.min_score)
        return replace(CoveredScene(**vars(scene)), cover=cover)

    def features(self, crops: Tensor) -> Tensor:
        """Return what the classifier takes, from RGB crops of its encoder's side in 0..255."""
        if self.reads_close_ups:
            tokens: Tensor = self.face.encoder(self.trunk, crops)[1]
            return tokens
        return self.classifier.encoder.fixed(crops)

    def touch(self, frame: Frame, heads: Tensor, hands: Hands) -> Tensor:
        if not len(heads):
            return heads.new_zeros(0)
        crops = frame.crop(windows_around(heads, CONTEXT), self.classifier.encoder.side)
        logits: Tensor = self.classifier(self.features(torch.cat([crops, crops.flip(3)])))
        touch = logits.view(2, -1).mean(0).sigmoid()
        # The paper's encoders are there to be measured, so they get no help.
        return (
            touch.lerp(hand_evidence(heads, hands), HAND_SHARE) if self.reads_close_ups else touch
        )

    @torch.no_grad()
    def gradcam(self, scene: Scene) -> Tensor:
        """Return Grad-CAM for a predicted scene, as [H, W] in 0..1 over `scene.image`.

        Each person's map peaks at their probability of a touch. Show it by `scene.draw(heat=...)`.
        """
        if scene.image is None or scene.faces is None or scene.bodies is None:
            raise ValueError("gradcam needs a scene from this model's predict or stream")
        height, width = scene.image.shape[1:]
        faceless = scene.bodies[face_rows(scene.faces.boxes, scene.bodies.boxes) < 0]
        heads = torch.cat([scene.faces.boxes, stand_in_faces(faceless.boxes)])
        touch = torch.cat([touch_of(scene.faces), touch_of(faceless)]).cpu()
        heat = torch.zeros(height, width)
        if not len(heads):
            return heat
        scale = heads.new_tensor([width / scene.width, height / scene.height] * 2)
        windows = windows_around(heads, CONTEXT) * scale
        # Crops need no tokens.
        frame = Frame(heat[:0], scene.image.to(self.device), width, height)
        crops = frame.crop(windows.to(self.device), self.classifier.encoder.side)
        maps = self.classifier.gradcam(self.features(crops)).cpu() * touch[:, None, None]
        for each, window in zip(maps, windows.cpu(), strict=True):
            patch, x, y = stretch(each, window, width, height)
            heat[y : y + patch.shape[0], x : x + patch.shape[1]].clamp_(min=patch)
        return heat.clamp_(0, 1)

    def frame_loss(self, frames: list[Frame], targets: list[Scene]) -> dict[str, Tensor]:
        """Every head's loss at once, with the focal loss for touch. The recipe fits in stages."""
        losses = self.detector.loss(self.trunk, frames, targets)
        crops, views, matched = [], [], []
        for frame, labels in zip(frames, targets, strict=True):
            proposals = jitter((labels.faces or People().to(self.device)).boxes)
            windows = windows_around(proposals, CONTEXT)
            crops.append(frame.crop(windows, CROP_SIDE))
            views.append(frame.crop(windows, self.classifier.encoder.side))
            matched.append(face_targets(proposals, labels))
        wanted = FaceTargets.cat(matched)
        if not len(wanted):
            return losses
        close_ups = self.face(self.trunk, torch.cat(crops))
        features = close_ups.tokens if self.reads_close_ups else self.features(torch.cat(views))
        sure = touch_of(wanted).isfinite()
        touch = FocalLoss()(self.classifier(features)[sure], touch_of(wanted)[sure])
        return {**losses, **face_loss(close_ups, wanted), "touch": touch}
