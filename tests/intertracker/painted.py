"""A model of a painted world: what is red is a hand, and what is blue an object."""

from dataclasses import dataclass

import torch
from torchvision.ops import masks_to_boxes

from handzoo import boxes as box_ops
from handzoo.models.intertracker.following import FollowingModel, Observation
from handzoo.scene import Hands, Regions, Scene


@dataclass(frozen=True)
class PaintedConfig:
    min_score: float = 0.5


class Painted(FollowingModel):
    name = "painted"
    Config = PaintedConfig

    def __init__(self, config=None):
        super().__init__(config)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def observe(self, images):
        return [self._observe(image) for image in images]

    def _observe(self, image):
        hand, thing = masks_to_boxes(image[[0, 2]] > 160)[:, None]
        touch = float(box_ops.gaps(hand, thing) < 4)
        hands = Hands(hand, torch.ones(1), contact=torch.tensor([[1 - touch, 0, 0, touch]]))
        scene = Scene(image.shape[2], image.shape[1], hands)
        return Observation(scene, Regions(thing, torch.ones(1)), lambda r: torch.ones(1, len(r)))

    def forward(self, images):
        raise NotImplementedError

    def loss(self, images, targets):
        raise NotImplementedError
