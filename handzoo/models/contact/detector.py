"""The two-stage hand detector that the default models share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from handzoo.scene import Hands, Regions, Scene

MAX_HANDS = 100
MIN_SCORE = 0.35
MIN_PROPOSAL_SCORE = 0.07
# The first stage's score estimates its box's IoU, so even a plain hand gets little more than this.
SURE_PROPOSAL_SCORE = 0.65
DUPLICATE_IOU = 0.5
VOTE_IOU = 0.55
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
        # A hand scores the product of both stages, so weaker proposals cannot pass.
        floor = max(min_score * SURE_PROPOSAL_SCORE, MIN_PROPOSAL_SCORE)
        proposals = [maps["hands"].detect(floor, MAX_HANDS) for maps in all_maps]
        windows = [windows_around(proposed.boxes, CONTEXT) for proposed in proposals]
        crops = [frame.crop(each, CROP_SIDE) for frame, each in zip(frames, windows, strict=True)]
        all_close_ups = self.hand(trunk, torch.cat(crops))
        rows = torch.arange(len(all_close_ups.boxes)).split([len(each) for each in windows])
        return [
            _conclude(frame, maps, proposed, around, all_close_ups[own], min_score)
            for frame, maps, proposed, around, own in zip(
                frames, all_maps, proposals, windows, rows, strict=True
            )
        ]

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


def _conclude(
    frame: Frame,
    maps: dict[str, DenseMap],
    proposals: Regions,
    windows: Tensor,
    close_ups: HandCloseUps,
    min_score: float,
) -> Findings:
    """Merge the close-ups that show the same hand, and keep the hands that score enough."""
    assert proposals.scores is not None
    boxes = box_ops.clip(out_of_window(close_ups.boxes, windows), frame.width, frame.height)
    scores = (proposals.scores / SURE_PROPOSAL_SCORE).clamp(max=1) * close_ups.quality.sigmoid()
    kept = nms(boxes, scores, DUPLICATE_IOU)
    kept = kept[(scores[kept] >= min_score) & (box_ops.areas(boxes[kept]) > 0)]
    votes = box_ops.votes(boxes[kept], boxes, scores, VOTE_IOU)
    merged = replace(
        close_ups[kept], contact=votes @ close_ups.contact, traits=votes @ close_ups.traits
    )
    traits = dict(zip(TRAITS, merged.traits.sigmoid().unbind(1), strict=True))
    return Findings(maps, Hands(votes @ boxes, scores[kept], **traits), windows[kept], merged)


def mask_inputs(frame: Frame, boxes: Tensor, windows: Tensor) -> tuple[Tensor, Tensor]:
    return into_window(boxes, windows), frame.crop(boxes, PIXELS_SIDE)
