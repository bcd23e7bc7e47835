"""From a first stage's proposals, through a second look at each, to a frame's hands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor
from torchvision.ops import nms

from handzoo import boxes as box_ops
from handzoo.models.close_up import out_of_window, windows_around
from handzoo.models.contact.hand_head import CONTEXT, TRAITS, HandCloseUps
from handzoo.models.dense import DenseMap
from handzoo.models.frame import Frame
from handzoo.scene import Hands, Regions

MAX_HANDS = 100
MIN_SCORE = 0.35
MIN_PROPOSAL_SCORE = 0.07
# The first stage's score estimates its box's IoU, so even a plain hand gets little more than this.
SURE_PROPOSAL_SCORE = 0.65
DUPLICATE_IOU = 0.5
VOTE_IOU = 0.55
MERGED_IOU = 0.65


@dataclass
class Findings:
    """One frame's hands, with the intermediate results that other heads build on."""

    maps: dict[str, DenseMap]
    hands: Hands
    windows: Tensor
    close_ups: HandCloseUps


def find_hands(
    frames: Sequence[Frame],
    all_maps: Sequence[dict[str, DenseMap]],
    look: Callable[[list[Tensor]], HandCloseUps],
    min_score: float,
) -> list[Findings]:
    """`look` takes each frame's windows, and describes all of them in order."""
    # A hand scores the product of both stages, so weaker proposals cannot pass.
    floor = max(min_score * SURE_PROPOSAL_SCORE, MIN_PROPOSAL_SCORE)
    proposals = [maps["hands"].detect(floor, MAX_HANDS) for maps in all_maps]
    windows = [windows_around(proposed.boxes, CONTEXT) for proposed in proposals]
    close_ups = look(windows).split([each.shape[0] for each in windows])
    return [
        _conclude(*each, min_score)
        for each in zip(frames, all_maps, proposals, windows, close_ups, strict=True)
    ]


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
    # Voting can pull two kept boxes onto one hand.
    distinct = nms(votes @ boxes, scores[kept], MERGED_IOU)
    kept, votes = kept[distinct], votes[distinct]
    merged = replace(
        close_ups[kept], contact=votes @ close_ups.contact, traits=votes @ close_ups.traits
    )
    traits = dict(zip(TRAITS, merged.traits.sigmoid().unbind(1), strict=True))
    return Findings(maps, Hands(votes @ boxes, scores[kept], **traits), windows[kept], merged)
