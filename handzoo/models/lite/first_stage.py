"""contact_rcnn_lite's first stage: dense maps, and what the frame's features say about a box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.contact.hand_head import TRAITS, jitter
from handzoo.models.dense import DenseMap, dense_loss
from handzoo.models.facetouch.face_head import touch_of
from handzoo.models.frame import Frame
from handzoo.models.lite.networks import FRAME_WIDTH, KINDS, FrameNetwork
from handzoo.nn import contact_loss
from handzoo.scene import CONTACT_STATES, Scene

ROI_SIZE = 3


@dataclass
class MappedFrame(Frame):
    maps: dict[str, DenseMap]

    @staticmethod
    def decode(outputs: Sequence[Tensor], pixels: Tensor, width: int, height: int) -> MappedFrame:
        """Take one picture's part of what `FrameNetwork` returned."""
        features, fine, coarse = outputs
        frame = MappedFrame(features, pixels, width, height, {})
        with torch.autocast(features.device.type, enabled=False):
            for kind, raw in zip(KINDS, (*fine.split(5), coarse), strict=True):
                frame.maps[kind] = DenseMap.decode(raw, frame)
        return frame


class BoxReader(nn.Module):
    def __init__(self, context: float, outputs: int) -> None:
        super().__init__()
        self.context = context
        self.read = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(FRAME_WIDTH * ROI_SIZE**2, 128),
            nn.GELU(),
            nn.Linear(128, outputs),
        )

    def forward(self, frames: Sequence[Frame], boxes: Sequence[Tensor]) -> Tensor:
        """Return logits for the boxes of all frames, in order."""
        pooled = [
            frame.pool(frame.tokens, box_ops.grow(each, self.context), ROI_SIZE)
            for frame, each in zip(frames, boxes, strict=True)
        ]
        logits: Tensor = self.read(torch.cat(pooled).flatten(1))
        return logits.float()


class FirstStage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = FrameNetwork()
        self.hand = BoxReader(2.5, len(CONTACT_STATES) + len(TRAITS))
        self.touch = BoxReader(1.6, 1)

    def loss(self, frames: Sequence[MappedFrame], targets: Sequence[Scene]) -> dict[str, Tensor]:
        hands = [labels.hands for labels in targets]
        described = self.hand(frames, [jitter(each.boxes, 0.6) for each in hands])
        contact = torch.cat([each.column("contact") for each in hands])
        traits = torch.cat([torch.stack([each.column(t) for t in TRAITS], 1) for each in hands])
        losses = {
            **dense_loss([frame.maps for frame in frames], targets),
            "frame_contact": 0.25 * contact_loss(described[:, :4], contact),
            "frame_traits": 0.15 * contact_loss(described[:, 4:], traits),
        }
        faces = [(frame, t.faces) for frame, t in zip(frames, targets, strict=True) if t.faces]
        if faces:
            logits = self.touch([f for f, _ in faces], [jitter(p.boxes, 0.6) for _, p in faces])
            touch = torch.cat([touch_of(people) for _, people in faces])
            losses["touch"] = 0.5 * contact_loss(logits, touch[:, None])
        return losses
