"""The interaction detector: each hand's side and state, and which object it touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from handzoo import boxes as box_ops
from handzoo.models.contact.detector import CLOSE_UP_SHARE
from handzoo.models.contact.findings import MAX_HANDS, Findings
from handzoo.models.frame import Frame
from handzoo.models.intertracker.hand_context import HandContext
from handzoo.models.intertracker.links import LinkEvidence, LinkScorer, link_loss
from handzoo.models.intertracker.sides import reconcile_sides
from handzoo.nn import Interaction
from handzoo.scene import Hands, Regions, Scene

FACE_SCORE = 0.35
BODY_SCORE = 0.3
CANDIDATE_SCORE = 0.05
MAX_CANDIDATES = 40
VOTE_IOU = 0.5
DUPLICATE_IOU = 0.6


@dataclass
class Cues:
    hands: Hands
    candidates: Regions
    rank: Callable[[Regions], Tensor]
    """Each hand's link score with any boxes, [hands, boxes] in 0..1."""


class InteractionDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.context = HandContext()
        self.links = LinkScorer()

    def forward(self, frame: Frame, found: Findings) -> Cues:
        described = self._describe(frame, found)
        evidence, boxes = gather_evidence(frame, found, described)
        links = self.links(evidence.measure(boxes)).sigmoid()
        belief = F.normalize(links.square(), p=1, dim=1)

        def rank(objects: Regions) -> Tensor:
            """A box's expected IoU with the object, which is steadier than its own link score."""
            overlaps: Tensor = belief @ box_ops.iou(boxes[:, None], objects.boxes)
            return overlaps

        right, portable = found.close_ups.traits[:, :2].unbind(1)
        portable_in_context = described.states[:, 3] - described.states[:, 4]
        bodies = found.maps["bodies"].detect(BODY_SCORE, MAX_HANDS)
        hands = replace(
            found.hands,
            right=reconcile_sides((described.right + right) / 2, found.hands, bodies).sigmoid(),
            portable=portable_in_context.lerp(portable, CLOSE_UP_SHARE).sigmoid(),
            on_face=None,
        )
        holding = hands.column("scores") * hands.column("contact")[:, 3]
        return Cues(hands, _merge_candidates(boxes, holding[:, None] * links), rank)

    def _describe(self, frame: Frame, found: Findings) -> Interaction:
        faces = found.maps["faces"].detect(FACE_SCORE, MAX_HANDS)
        described: Interaction = self.context([frame], [found.hands.boxes], [faces.boxes])
        return described

    def loss(
        self, frames: Sequence[Frame], findings: Sequence[Findings], targets: Sequence[Scene]
    ) -> dict[str, Tensor]:
        examples = [
            self.link_examples(*each) for each in zip(frames, findings, targets, strict=True)
        ]
        measures, overlaps = (torch.cat(column) for column in zip(*examples, strict=True))
        links = link_loss(self.links(measures), overlaps)
        return {**self.context.loss(frames, targets), "links": links}

    @torch.no_grad()
    def link_examples(self, frame: Frame, found: Findings, labels: Scene) -> tuple[Tensor, Tensor]:
        """Pair the found hands that touch a labelled object with every candidate.

        Returns the pairs' measures, and the candidate's IoU with that object.
        """
        evidence, boxes = gather_evidence(frame, found, self._describe(frame, found))
        touched = labels.touched_boxes()
        same = box_ops.iou(found.hands.boxes[:, None], labels.hands.boxes) > 0.5
        rows, owners = (same & touched.isfinite().all(1)).nonzero().unbind(1)
        overlaps = box_ops.iou(touched[owners, None], boxes)
        return evidence.measure(boxes)[rows].flatten(0, 1), overlaps.flatten()


def _merge_candidates(boxes: Tensor, links: Tensor) -> Regions:
    """Average each box with those that it overlaps, by their link scores [hands, boxes]."""
    scores = F.pad(links, (0, 0, 0, 1), value=1e-9).amax(0)
    merged = Regions(box_ops.votes(boxes, boxes, scores, VOTE_IOU) @ boxes, scores.sqrt())
    return merged[nms(merged.boxes, scores, DUPLICATE_IOU)]


def gather_evidence(
    frame: Frame, found: Findings, described: Interaction
) -> tuple[LinkEvidence, Tensor]:
    """Return the evidence and the candidate boxes: those detected, then those that hands imply."""
    detected = found.maps["objects"].detect(CANDIDATE_SCORE, MAX_CANDIDATES, max_iou=0.6)
    evidence = LinkEvidence(
        hands=found.hands.boxes,
        guesses=torch.stack([described.offsets.float(), found.close_ups.object_offsets]),
        windows=found.windows,
        object_maps=found.close_ups.maps[:, 1].sigmoid(),
        detected=detected,
        picture=detected.boxes.new_tensor([0, 0, frame.width, frame.height]),
    )
    guessed = box_ops.clip(evidence.guessed_boxes(), frame.width, frame.height)
    return evidence, torch.cat([detected.boxes, guessed[box_ops.sizes(guessed).amin(1) >= 1]])
