"""The two-stage hand detector that the default models share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from handzoo import boxes as box_ops
from handzoo.models.close_up import CROP_SIDE, into_window, out_of_window, windows_around
from handzoo.models.contact.context_head import ContextHead, Pairing, find_neighbours
from handzoo.models.contact.hand_head import (
    CONTEXT,
    TRAITS,
    HandCloseUps,
    HandHead,
    HandTargets,
    false_alarms,
    hand_loss,
    jitter,
    match_targets,
)
from handzoo.models.contact.mask_head import PIXELS_SIDE, MaskHead, mask_loss
from handzoo.models.dense import DenseDetector, DenseMap, dense_loss
from handzoo.models.frame import Frame
from handzoo.models.trunk import Trunk
from handzoo.nn import contact_loss
from handzoo.scene import Hands, Scene

MAX_HANDS = 100
MIN_PROPOSAL_SCORE = 0.05
DUPLICATE_IOU = 0.5
CLOSE_UP_SHARE = 0.6


@dataclass
class Findings:
    """One frame's hands, with the intermediate results that other heads build on."""

    maps: dict[str, DenseMap]
    hands: Hands
    windows: Tensor
    close_ups: HandCloseUps


class HandDetector(nn.Module):
    def __init__(self, *, affinity: bool = True, spatial: bool = True) -> None:
        super().__init__()
        self.dense = DenseDetector()
        self.hand = HandHead()
        self.context = ContextHead(affinity=affinity, spatial=spatial)
        self.mask = MaskHead()

    def forward(
        self,
        trunk: Trunk,
        frames: Sequence[Frame],
        min_score: float,
        neighbours: Sequence[dict[str, Tensor]] | None = None,
    ) -> list[Findings]:
        """Find hands. `neighbours` replaces a frame's detected "objects" or "bodies" boxes."""
        findings = self._find(trunk, frames, min_score)
        pairings = [
            Pairing(frame, found.hands.boxes, find_neighbours(found.maps, given))
            for frame, found, given in zip(
                frames, findings, neighbours or [{}] * len(frames), strict=True
            )
        ]
        in_context = self.context(pairings).split([len(found.hands) for found in findings])
        for frame, found, logits in zip(frames, findings, in_context, strict=True):
            hands, close_ups = found.hands, found.close_ups
            hands.contact = logits.lerp(close_ups.contact, CLOSE_UP_SHARE).sigmoid()
            inputs = mask_inputs(frame, hands.boxes, found.windows)
            hands.masks = self.mask(close_ups.tokens, *inputs).sigmoid()
        return findings

    def _find(self, trunk: Trunk, frames: Sequence[Frame], min_score: float) -> list[Findings]:
        all_maps = self.dense(frames)
        # A hand scores the geometric mean of both stages, so weaker proposals cannot pass.
        floor = max(min_score**2, MIN_PROPOSAL_SCORE)
        proposals = [maps["hands"].detect(floor, MAX_HANDS) for maps in all_maps]
        windows = [windows_around(proposed.boxes, CONTEXT) for proposed in proposals]
        crops = [frame.crop(each, CROP_SIDE) for frame, each in zip(frames, windows, strict=True)]
        all_close_ups = self.hand(trunk, torch.cat(crops))
        rows = torch.arange(len(all_close_ups.boxes)).split([len(each) for each in windows])

        findings = []
        for index, frame in enumerate(frames):
            close_ups = all_close_ups[rows[index]]
            boxes = out_of_window(close_ups.boxes, windows[index])
            boxes = box_ops.clip(boxes, frame.width, frame.height)
            scores = (proposals[index].scores * close_ups.quality.sigmoid()).sqrt()
            kept = nms(boxes, scores, DUPLICATE_IOU)
            kept = kept[(scores[kept] >= min_score) & (box_ops.areas(boxes[kept]) > 0)]
            traits = dict(zip(TRAITS, close_ups.traits.sigmoid().unbind(1), strict=True))
            hands = Hands(boxes, scores, **traits)[kept]
            findings.append(Findings(all_maps[index], hands, windows[index][kept], close_ups[kept]))
        return findings

    def loss(
        self, trunk: Trunk, frames: Sequence[Frame], targets: Sequence[Scene]
    ) -> dict[str, Tensor]:
        """Every head's loss at once. `handzoo train` fits the same losses stage by stage."""
        all_maps = self.dense(frames)
        crops, matched, pairings, boxes, pixels = [], [], [], [], []
        for frame, maps, labels in zip(frames, all_maps, targets, strict=True):
            with torch.no_grad():
                wrong = false_alarms(maps["hands"].detect(0.0, len(labels.hands) + 2), labels)
                proposals = torch.cat([jitter(labels.hands.boxes), wrong.boxes])
                pairings.append(Pairing(frame, labels.hands.boxes, find_neighbours(maps)))
            windows = windows_around(proposals, CONTEXT)
            crops.append(frame.crop(windows, CROP_SIDE))
            matched.append(match_targets(proposals, windows, labels))
            boxes.append(matched[-1].boxes.nan_to_num())
            pixels.append(frame.crop(out_of_window(boxes[-1], windows), PIXELS_SIDE))
        close_ups, wanted = self.hand(trunk, torch.cat(crops)), HandTargets.cat(matched)
        contact = torch.cat([labels.hands.column("contact") for labels in targets])
        masks = self.mask(close_ups.tokens, torch.cat(boxes), torch.cat(pixels))
        return {
            **dense_loss(all_maps, targets),
            **hand_loss(close_ups, wanted),
            "contact": contact_loss(self.context(pairings), contact),
            "mask": mask_loss(masks, wanted.column("masks")),
        }


def mask_inputs(frame: Frame, boxes: Tensor, windows: Tensor) -> tuple[Tensor, Tensor]:
    return into_window(boxes, windows), frame.crop(boxes, PIXELS_SIDE)
