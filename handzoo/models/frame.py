"""A picture encoded once by the trunk, and the two ways in which heads look at parts of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms.v2.functional import resize

from handzoo.boxes import pair
from handzoo.models.trunk import PATCH, Trunk

FRAME_SIDE = 518
MIN_SIDE = 112
FRAME_DEPTH = 9
# Crops of the smallest hands that the trunk can find gain nothing from more pixels.
DETAIL_SIDE = 2 * FRAME_SIDE

T = TypeVar("T")


@dataclass(frozen=True)
class FrameConfig:
    min_score: float = 0.0
    side: int = FRAME_SIDE
    """The longer side at which the trunk sees a picture."""

    def __post_init__(self) -> None:
        if not isinstance(self.side, int) or not MIN_SIDE <= self.side <= DETAIL_SIDE:
            raise ValueError(
                f"side must be a whole number from {MIN_SIDE} to {DETAIL_SIDE}, got {self.side}"
            )


@dataclass
class Frame:
    """Boxes given to a frame are in the pixels of its `width` x `height` source."""

    tokens: Tensor
    """[C, h, w]; from the shared trunk, 384 for each 14x14 patch of the resized picture."""
    pixels: Tensor
    """uint8 [3, H, W], with a longer side of at most DETAIL_SIDE."""
    width: int
    height: int

    def cell(self, features: Tensor, like: Tensor) -> Tensor:
        """Return the width and height of one cell of a [C, h, w] map that spans the picture."""
        rows, columns = features.shape[-2:]
        return pair(self.width, self.height, like) / pair(columns, rows, like)

    def pool(self, features: Tensor, boxes: Tensor, size: int, samples: int = 2) -> Tensor:
        """RoIAlign a [C, h, w] map that spans the picture, to [N, C, size, size].

        With [N, C, h, w], each box has a map of its own.
        """
        scaled = boxes / self.cell(features, boxes).tile(2)
        if features.ndim == 3:
            features, regions = features[None], F.pad(scaled, (1, 0))
        else:
            rows = torch.arange(boxes.shape[0], device=boxes.device)
            regions = torch.cat([rows[:, None], scaled], 1)
        pooled: Tensor = roi_align(features.float(), regions, size, 1.0, samples, True)
        return pooled

    def crop(self, boxes: Tensor, size: int, samples: int = 3) -> Tensor:
        """Return RGB [N, 3, size, size] in 0..255, black outside the picture."""
        return self.pool(self.pixels, boxes, size, samples)


def encode(trunk: Trunk, images: Sequence[Tensor], side: int = FRAME_SIDE) -> list[Frame]:
    """Encode uint8 RGB [3, H, W] pictures with their longer side scaled to `side`."""
    details, inputs = scaled(images, side, PATCH, trunk.positions.device)
    tokens = map_by_shape(lambda batch: trunk(batch, FRAME_DEPTH)[1], inputs)
    return [
        Frame(grid, detail, image.shape[2], image.shape[1])
        for grid, detail, image in zip(tokens, details, images, strict=True)
    ]


def scaled(
    images: Sequence[Tensor], side: int, multiple: int, device: torch.device
) -> tuple[list[Tensor], list[Tensor]]:
    """Return each picture as a frame's `pixels`, and as a trunk's input of that longer `side`."""
    details, inputs = [], []
    for image in images:
        detail = _resized(image, _fitted(image, min(_longer_side(image), DETAIL_SIDE), 1))
        inputs.append(_resized(detail, _fitted(image, side, multiple)).to(device))
        details.append(detail.to(device))
    return details, inputs


def map_by_shape(run: Callable[[Tensor], Iterable[T]], inputs: Sequence[Tensor]) -> list[T]:
    """Batch only inputs of equal shape, since padding would change their results."""
    if len(inputs) == 1:
        return list(run(inputs[0][None]))
    groups = defaultdict(list)
    for index, tensor in enumerate(inputs):
        groups[tensor.shape].append(index)
    results: dict[int, T] = {}
    for members in groups.values():
        results.update(zip(members, run(torch.stack([inputs[i] for i in members])), strict=True))
    return [results[index] for index in range(len(inputs))]


def _longer_side(image: Tensor) -> int:
    return max(image.shape[1], image.shape[2])


def _fitted(image: Tensor, side: int, multiple: int) -> list[int]:
    # In whole numbers, which an exported graph can compute from its input's size.
    step = _longer_side(image) * multiple
    return [max(1, (2 * n * side + step) // (2 * step)) * multiple for n in image.shape[1:]]


def _resized(image: Tensor, size: list[int]) -> Tensor:
    if torch.compiler.is_exporting():
        # torchvision would decide once, for all sizes, that there is nothing to resize.
        return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    resized: Tensor = resize(image, size)
    return resized
