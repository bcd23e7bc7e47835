"""The two-stage hand detector that the default models share."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from handzoo.models.close_up import CROP_SIDE, into_window, out_of_window, windows_around
from handzoo.models.contact.context_head import ContextHead, Pairing, find_neighbours
from handzoo.models.contact.findings import Findings, find_hands
from handzoo.models.contact.hand_head import (
    CONTEXT,
    HandCloseUps,
    HandHead,
    HandTargets,
    hand_loss,
    match_targets,
    training_proposals,
)
from handzoo.models.contact.mask_head import PIXELS_SIDE, MaskHead, mask_loss
from handzoo.models.dense import DenseDetector, dense_loss
from handzoo.models.frame import Frame
from handzoo.models.trunk import Trunk
from handzoo.nn import contact_loss
from handzoo.scene import Scene

CLOSE_UP_SHARE = 0.6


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

        def look(windows: list[Tensor]) -> HandCloseUps:
            crops = [
                frame.crop(each, CROP_SIDE) for frame, each in zip(frames, windows, strict=True)
            ]
            close_ups: HandCloseUps = self.hand(trunk, torch.cat(crops))
            return close_ups

        findings = find_hands(frames, self.dense(frames), look, min_score)
        pairings = [
            Pairing(frame, found.hands.boxes, find_neighbours(found.maps, given))
            for frame, found, given in zip(
                frames, findings, neighbours or [{}] * len(frames), strict=True
            )
        ]
        counts = [found.hands.boxes.shape[0] for found in findings]
        in_context = self.context(pairings).split(counts)
        for frame, found, logits in zip(frames, findings, in_context, strict=True):
            hands, close_ups = found.hands, found.close_ups
            hands.contact = logits.lerp(close_ups.contact, CLOSE_UP_SHARE).sigmoid()
            inputs = mask_inputs(frame, hands.boxes, found.windows)
            hands.masks = self.mask(close_ups.tokens, *inputs).sigmoid()
        return findings

    def loss(
        self, trunk: Trunk, frames: Sequence[Frame], targets: Sequence[Scene]
    ) -> dict[str, Tensor]:
        """Every head's loss at once. `handzoo train` fits the same losses stage by stage."""
        all_maps = self.dense(frames)
        crops, matched, pairings, boxes, pixels = [], [], [], [], []
        for frame, maps, labels in zip(frames, all_maps, targets, strict=True):
            proposals = training_proposals(maps["hands"], labels)
            with torch.no_grad():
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
