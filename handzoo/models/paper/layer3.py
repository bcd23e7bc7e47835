"""Faster R-CNN on ResNet's layer 3, with layer 4 as its second stage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchvision.ops import roi_align

from handzoo.models.intertracker.following import FollowingModel, Observation
from handzoo.models.paper.proposals import Proposer, centred_anchors
from handzoo.models.paper.rcnn import Features, Matches, PaperRCNN
from handzoo.scene import Hands, Regions, Scene

STRIDE = 16
ROI_SIZE = 7


class ChoosingHands(Hands, ABC):
    """Hands that carry their cue to where their objects are."""

    @abstractmethod
    def rank(self, objects: Regions) -> Tensor:
        """Return each hand's score in 0..1 for each object, as [N, K]."""

    def choose(self, objects: Regions) -> Tensor:
        """Return the row of the best object for each hand in any contact, and -1 for the rest."""
        if not len(objects):
            return torch.full((len(self),), -1, device=self.boxes.device)
        return torch.where(self.five_states() > 0, self.rank(objects).argmax(1), -1)


class Layer3RCNN(PaperRCNN, FollowingModel):
    kinds = ("objects", "hands")
    bgr_mean = (102.9801, 115.9465, 122.7717)
    half_pixel_shift: ClassVar[bool] = True

    def __init__(self, config: Any) -> None:
        super().__init__(config, vector_widths=32)
        self.map_channels = 16 * self.config.width
        self.vector_channels = 2 * self.map_channels
        anchors = self.cell_anchors()[None]
        self.proposer = Proposer(self.map_channels, self.map_channels // 2, anchors, [STRIDE])

    def cell_anchors(self) -> Tensor:
        return centred_anchors(self.config.anchor_sizes) + STRIDE / 2

    def feature_maps(self, batch: Tensor) -> list[Tensor]:
        return [self.resnet(batch)[-1]]

    def describe(self, features: Features, boxes: Tensor) -> Tensor:
        shift = self.half_pixel_shift
        pooled = roi_align(features.maps[0], [boxes], ROI_SIZE, 1 / STRIDE, 0, shift)
        vectors: Tensor = self.resnet.layer4(pooled).mean((2, 3))
        return vectors

    @abstractmethod
    def hands(self, features: Features, found: Matches) -> ChoosingHands: ...

    def scene(self, features: Features, found: dict[str, Matches]) -> Scene:
        return self._observation(features, found).scene

    def observe(self, images: list[Tensor]) -> list[Observation]:
        return [self._observation(each, self.detect(each)) for each in self.encode(images)]

    def _observation(self, features: Features, found: dict[str, Matches]) -> Observation:
        hands = self.hands(features, found["hands"])
        objects = Regions(features.in_source(found["objects"].boxes), found["objects"].scores)
        hands.object = hands.choose(objects)
        scene = Scene(features.width, features.height, hands, objects)
        return Observation(scene, objects, hands.rank, features)


def four_states(logits: Tensor) -> dict[str, Tensor]:
    """Turn logits of 100DOH's five states [N, 5] into the `contact` and `portable` of Hands.

    `object` is the likelier of portable and fixed, before normalising, so that the likeliest of
    the five states stays the likeliest. Their sum could overtake the authors' answer.
    """
    four = torch.cat([logits[:, :3], logits[:, 3:].amax(1, keepdim=True)], 1)
    return {"contact": four.softmax(1), "portable": (logits[:, 3] - logits[:, 4]).sigmoid()}
