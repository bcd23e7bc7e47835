"""The paper's contact head on the frame's features, for each hand and its nearest neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.close_up import coverage, into_window
from handzoo.models.dense import DenseMap
from handzoo.models.frame import Frame
from handzoo.models.trunk import WIDTH
from handzoo.nn import ContactHead

CHANNELS = 64
ROI_SIZE = 7
NEIGHBOURS_PER_KIND = 2
NEIGHBOUR_KINDS = ("objects", "bodies")
NEIGHBOUR_SCORE = 0.2
# A median hand spans under two patches, so its box alone would pool almost nothing.
HAND_CONTEXT = 2.0


@dataclass
class Pairing:
    """The hands of one frame, and the boxes of each of NEIGHBOUR_KINDS around them."""

    frame: Frame
    hands: Tensor
    neighbours: Sequence[Tensor]

    def pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each pair's hand row [P], neighbour box [P, 4] and kind [P]."""
        rows, boxes, kinds = [], [], []
        for kind, candidates in enumerate(self.neighbours):
            hands = self.hands[:, None]
            apart = (box_ops.centres(hands) - box_ops.centres(candidates)).norm(dim=-1)
            # Centres break the tie between all the boxes that a hand overlaps.
            distances = box_ops.gaps(hands, candidates) + 0.05 * apart
            count = min(NEIGHBOURS_PER_KIND, candidates.shape[0])
            nearest = distances.topk(count, largest=False).indices
            own_rows = torch.arange(hands.shape[0], device=hands.device)
            rows.append(own_rows[:, None].expand_as(nearest).flatten())
            boxes.append(candidates[nearest.flatten()])
            kinds.append(torch.full_like(rows[-1], kind))
        return torch.cat(rows), torch.cat(boxes), torch.cat(kinds)


def find_neighbours(
    maps: dict[str, DenseMap], given: dict[str, Tensor] | None = None
) -> list[Tensor]:
    return [
        given[kind] if given and kind in given else maps[kind].detect(NEIGHBOUR_SCORE, 100).boxes
        for kind in NEIGHBOUR_KINDS
    ]


class ContextHead(nn.Module):
    def __init__(self, *, affinity: bool = True, spatial: bool = True) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Dropout2d(0.2), nn.Conv2d(WIDTH, CHANNELS, 1))
        # Pooled features alone do not say where in a union the hand and its neighbour are.
        self.mark = nn.Conv2d(1 + len(NEIGHBOUR_KINDS), CHANNELS, 1)
        self.head = ContactHead(
            CHANNELS, size=ROI_SIZE, hidden=64, projection=64, affinity=affinity, spatial=spatial
        )

    def forward(self, pairings: Sequence[Pairing]) -> Tensor:
        """Return contact logits for the hands of all frames, in order."""
        hands, unions, rows = [], [], []
        first_row = 0
        for pairing in pairings:
            frame = pairing.frame
            features = self.reduce(frame.tokens[None].float())[0]
            row, neighbour, kind = pairing.pairs()
            near = box_ops.grow(pairing.hands, HAND_CONTEXT)
            union = box_ops.union(near[row], neighbour)
            own, other = (
                coverage(into_window(boxes, union), ROI_SIZE)[:, None]
                for boxes in (near[row], neighbour)
            )
            other = other * F.one_hot(kind, len(NEIGHBOUR_KINDS))[..., None, None]
            pooled = frame.pool(features, torch.cat([near, union]), ROI_SIZE)
            of_hands, of_unions = pooled.split([near.shape[0], union.shape[0]])
            hands.append(of_hands)
            unions.append(of_unions + self.mark(torch.cat([own, other], 1)))
            rows.append(row + first_row)
            first_row += near.shape[0]
        own, joint = (F.dropout(F.gelu(torch.cat(x)), 0.2, self.training) for x in (hands, unions))
        logits: Tensor = self.head(own, joint, torch.cat(rows))
        return logits.float()
