"""The paper's interaction and auxiliary branches, on frame features around each hand."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.frame import Frame
from handzoo.models.trunk import WIDTH
from handzoo.nn import Interaction, InteractionHead, interaction_loss
from handzoo.scene import Regions, Scene

CHANNELS = 32
ROI_SIZE = 5
CONTEXTS = (2.0, 6.0)
POSE_WIDTH = 128


class HandContext(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Dropout2d(0.2), nn.Conv2d(WIDTH, CHANNELS, 1))
        # The trunk barely tells left from right. Where a hand is from its owner's face does.
        self.place = nn.Sequential(nn.Linear(7, POSE_WIDTH), nn.GELU())
        self.facing = nn.Linear(CHANNELS * 9, POSE_WIDTH)
        self.head = InteractionHead(len(CONTEXTS) * CHANNELS * ROI_SIZE**2 + POSE_WIDTH, hidden=128)

    def forward(
        self, frames: Sequence[Frame], hands: Sequence[Tensor], faces: Sequence[Tensor]
    ) -> Interaction:
        """Describe the hand boxes of all frames, in order."""
        pooled, poses = [], []
        for frame, boxes, heads in zip(frames, hands, faces, strict=True):
            features = self.reduce(frame.tokens[None].float())[0]
            around = [frame.pool(features, box_ops.grow(boxes, n), ROI_SIZE) for n in CONTEXTS]
            pooled.append(torch.cat(around, 1).flatten(1))
            poses.append(self._pose(frame, features, boxes, heads))
        looks = F.dropout(F.gelu(torch.cat(pooled)), 0.2, self.training)
        described: Interaction = self.head(torch.cat([looks, 4 * torch.cat(poses)], 1))
        return described

    def _pose(self, frame: Frame, features: Tensor, hands: Tensor, faces: Tensor) -> Tensor:
        """Average over the faces, by how likely each is to be the owner's, as [N, POSE_WIDTH]."""
        offsets = box_ops.encode(box_ops.squares(hands)[:, None], box_ops.squares(faces))
        across, down, ratio, _ = offsets.unbind(-1)
        unlikely = (across / 1.5) ** 2 + ((down - 1.5) / 2.5) ** 2 + ((ratio + 0.3) / 0.5) ** 2
        owner = F.pad(-unlikely / 2, (0, 1), value=-5.0).softmax(1)[:, :-1]
        place = [(2 * across).tanh(), (across / 2).tanh(), (down / 3).tanh(), down.tanh(), ratio]
        upright = box_ops.sizes(hands).log().diff().expand_as(ratio)
        placed = self.place(2 * torch.stack([*place, upright, across.abs().tanh()], -1))
        facing = self.facing(frame.pool(features, box_ops.grow(faces, 2), 3).flatten(1))
        pose: Tensor = (owner[..., None] * placed * 2 * facing.sigmoid()).sum(1)
        return pose

    def loss(self, frames: Sequence[Frame], targets: Sequence[Scene]) -> dict[str, Tensor]:
        hands = [target.hands.boxes for target in targets]
        faces = [(target.faces or Regions(target.hands.boxes[:0])).boxes for target in targets]
        touched = torch.cat([target.touched_boxes() for target in targets])
        return interaction_loss(
            self(frames, hands, faces),
            box_ops.encode(touched, torch.cat(hands)),
            torch.cat([target.hands.column("right") for target in targets]),
            torch.cat([target.hands.five_states() for target in targets]),
        )
