"""intertracker_r101: InterTracker's interaction and motion modules on a ResNet's layer 3."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.models.intertracker.memory import TrackingMemory
from handzoo.models.intertracker.motion import MotionModule
from handzoo.models.paper.layer3 import ChoosingHands, Layer3RCNN, four_states
from handzoo.models.paper.rcnn import Features, Matches, RCNNConfig
from handzoo.models.paper.resize import fitting_scale, pillow_resize, scales
from handzoo.nn import InteractionHead, compatibility, interaction_loss
from handzoo.scene import Regions, Scene

HEAD_WEIGHT = 0.1


@dataclass(frozen=True)
class InterTrackerR101Config(RCNNConfig):
    max_size: int = 600
    tracker: bool = True
    """False links objects from frame to frame by overlap, without the motion module."""


@dataclass(eq=False)
class ReachingHands(ChoosingHands):
    reach: Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    """[N, 4] the predicted box of each hand's object, encoded against the hand's."""

    def rank(self, objects: Regions) -> Tensor:
        """Scores [N, K] in the order of the paper's Gaussian, which do not underflow to a tie."""
        return 1 / (1 - compatibility(self.reach, self.boxes, objects.boxes))


class InterTrackerR101(Layer3RCNN):
    name = "intertracker_r101"
    Config = InterTrackerR101Config
    config: InterTrackerR101Config

    def __init__(self, config: InterTrackerR101Config | None = None) -> None:
        super().__init__(config)
        self.interaction = InteractionHead(self.vector_channels)
        self.motion = MotionModule(self.map_channels)

    def resize(self, pixels: Tensor, training: bool) -> tuple[Tensor, tuple[float, float]]:
        scale = fitting_scale(pixels, self.config.min_size, self.config.max_size)
        resized = pillow_resize(pixels, scale)
        return resized, scales(pixels, resized)

    def new_memory(self) -> TrackingMemory:
        return TrackingMemory(self.motion if self.config.tracker else None)

    def hands(self, features: Features, found: Matches) -> ReachingHands:
        predicted = self.interaction(found.vectors)
        return ReachingHands(
            features.in_source(found.boxes),
            found.scores,
            **four_states(predicted.states.float()),
            right=predicted.right.float().sigmoid(),
            reach=predicted.offsets.float(),
        )

    def hand_loss(self, features: Features, hands: Matches, labels: Scene) -> dict[str, Tensor]:
        wanted = labels.hands[hands.rows]
        losses = interaction_loss(
            self.interaction(hands.vectors),
            box_ops.encode(labels.touched_boxes()[hands.rows], wanted.boxes),
            wanted.column("right"),
            wanted.five_states(),
        )
        return {name: HEAD_WEIGHT * value for name, value in losses.items()}
