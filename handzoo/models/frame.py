"""A picture encoded once by the trunk, and the two ways in which heads look at parts of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms.v2.functional import resize

from handzoo.models.trunk import PATCH, Trunk

FRAME_SIDE = 518
FRAME_DEPTH = 9
# Crops of the smallest hands that the trunk can find gain nothing from more pixels.
DETAIL_SIDE = 2 * FRAME_SIDE

T = TypeVar("T")


@dataclass
class Frame:
    """Boxes given to a frame are in the pixels of its `width` x `height` source."""

    tokens: Tensor
    """[384, h, w], one per 14x14 patch of the resized picture."""
    pixels: Tensor
    """uint8 [3, H, W], with a longer side of at most DETAIL_SIDE."""
    width: int
    height: int

    def pool(self, features: Tensor, boxes: Tensor, size: int, samples: int = 2) -> Tensor:
        """RoIAlign any [C, h, w] map that spans the picture, to [N, C, size, size]."""
        scale = [features.shape[2] / self.width, features.shape[1] / self.height] * 2
        scaled = boxes * boxes.new_tensor(scale)
        pooled: Tensor = roi_align(features[None].float(), [scaled], size, 1.0, samples, True)
        return pooled

    def crop(self, boxes: Tensor, size: int) -> Tensor:
        """Return RGB [N, 3, size, size] in 0..255, black outside the picture."""
        return self.pool(self.pixels, boxes, size, samples=3)


def encode(trunk: Trunk, images: Sequence[Tensor], side: int = FRAME_SIDE) -> list[Frame]:
    """Encode uint8 RGB [3, H, W] pictures with their longer side scaled to `side`."""
    device = trunk.positions.device
    details = [
        _fit(image, DETAIL_SIDE, 1) if max(image.shape) > DETAIL_SIDE else image for image in images
    ]
    inputs = [_fit(detail, side, PATCH).to(device) for detail in details]
    tokens = map_by_shape(lambda batch: trunk(batch, FRAME_DEPTH)[1], inputs)
    return [
        Frame(grid, detail.to(device), image.shape[2], image.shape[1])
        for grid, detail, image in zip(tokens, details, images, strict=True)
    ]


def map_by_shape(run: Callable[[Tensor], Iterable[T]], inputs: Sequence[Tensor]) -> list[T]:
    """Batch only inputs of equal shape, since padding would change their results."""
    groups = defaultdict(list)
    for index, tensor in enumerate(inputs):
        groups[tensor.shape].append(index)
    results: dict[int, T] = {}
    for members in groups.values():
        results.update(zip(members, run(torch.stack([inputs[i] for i in members])), strict=True))
    return [results[index] for index in range(len(inputs))]


def _fit(image: Tensor, side: int, multiple: int) -> Tensor:
    scale = side / max(image.shape[1:]) / multiple
    resized: Tensor = resize(image, [max(1, round(n * scale)) * multiple for n in image.shape[1:]])
    return resized
