"""Augmented views of labelled photos, encoded once by the frozen trunk and kept on disk."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as transforms

from handzoo import boxes as box_ops
from handzoo.media.photos import read_photo
from handzoo.models.frame import FRAME_SIDE, Frame, encode
from handzoo.models.trunk import Trunk
from handzoo.scene import Hands, Regions, Scene
from handzoo.training.storage import cached

MIN_VISIBLE = 0.4

HandsT = TypeVar("HandsT", bound=Hands)


@dataclass(frozen=True)
class View:
    window: tuple[int, int, int, int]
    mirrored: bool = False
    side: int = FRAME_SIDE
    brightness: float = 1.0
    saturation: float = 1.0

    @staticmethod
    def choose(photo_key: str, number: int, width: int, height: int) -> View:
        """View 0 is the whole photo; odd views are mirrored."""
        rng = random.Random(f"{photo_key}:{number}")
        # Small photos are mostly close-ups, which teach more when shown smaller, and cost less.
        side = rng.randint(220, FRAME_SIDE) if max(width, height) < 400 else FRAME_SIDE
        if number == 0:
            return View((0, 0, width, height), side=side)
        kept = rng.uniform(0.6, 1.1)
        w, h = (max(1, round(n * min(1, kept * rng.uniform(0.9, 1.1)))) for n in (width, height))
        x, y = rng.randint(0, width - w), rng.randint(0, height - h)
        return View(
            (x, y, x + w, y + h),
            mirrored=number % 2 == 1,
            side=round(side * rng.uniform(0.75, 1)),
            brightness=rng.uniform(0.6, 1.3),
            saturation=0 if rng.random() < 0.1 else rng.uniform(0.6, 1.4),
        )

    def of_pixels(self, pixels: Tensor) -> Tensor:
        x1, y1, x2, y2 = self.window
        pixels = transforms.adjust_saturation(pixels[:, y1:y2, x1:x2], self.saturation)
        pixels = transforms.adjust_brightness(pixels, self.brightness)
        return pixels.flip(2) if self.mirrored else pixels

    def of_labels(self, labels: Scene, min_visible: float = MIN_VISIBLE) -> Scene:
        x1, y1, x2, y2 = self.window
        width, height = x2 - x1, y2 - y1
        slivers = [torch.zeros(0, 4)]

        def visible(regions: Regions) -> Tensor:
            inside = box_ops.intersection(regions.boxes, torch.tensor(self.window))
            return box_ops.areas(inside) / box_ops.areas(regions.boxes)

        def move(regions: Regions) -> Regions:
            share = visible(regions)
            boxes = box_ops.clip(regions.boxes - torch.tensor([x1, y1, x1, y1]), width, height)
            boxes = box_ops.mirror(boxes, width) if self.mirrored else boxes
            if regions is labels.ignore:
                return Regions(boxes[share > 0])
            if regions is labels.hands or regions is labels.faces:
                slivers.append(boxes[(share > 0) & (share < min_visible)])
            return replace(regions, boxes=boxes)[share >= min_visible]

        moved = replace(labels.map_regions(move), width=width, height=height)
        moved.ignore = Regions(torch.cat([(moved.ignore or Regions()).boxes, *slivers]))
        if moved.hands.object is not None and labels.objects is not None:
            kept = visible(labels.objects) >= min_visible
            new_rows = torch.cat([torch.where(kept, kept.cumsum(0) - 1, -1), torch.tensor([-1])])
            moved.hands.object = new_rows[moved.hands.object]
        if self.mirrored:
            moved.hands = mirror_appearance(moved.hands)
        return moved


def mirror_appearance(hands: HandsT) -> HandsT:
    """Swap sides and flip masks, as a mirror does. The boxes are left to the caller."""
    return replace(
        hands,
        right=None if hands.right is None else 1 - hands.right,
        masks=None if hands.masks is None else hands.masks.flip(2),
    )


class ViewCache:
    """Files are named by the photo's content, so corrected labels reuse them."""

    def __init__(self, photos: Sequence[Scene], trunk: Trunk, folder: Path, count: int = 3) -> None:
        self.photos = photos
        self.trunk = trunk
        self.folder = folder
        self.count = count

    def __len__(self) -> int:
        return len(self.photos)

    def key(self, index: int) -> str:
        return content_key(str(self.photos[index].source))

    def number_in_turn(self, index: int, epoch: int) -> int:
        """Each photo goes round its `count` views, and every epoch mixes all of them."""
        return (index + epoch) % self.count

    def in_turn(self, index: int, epoch: int) -> tuple[Frame, Scene]:
        return self.get(index, self.number_in_turn(index, epoch))

    def get(self, index: int, number: int = 0) -> tuple[Frame, Scene]:
        """Return view `number` of a photo and its labels, encoding it on first use."""
        photo = self.photos[index]
        view = View.choose(self.key(index), number, photo.width, photo.height)
        device = self.trunk.positions.device

        def encode_view() -> dict[str, Tensor]:
            pixels = read_photo(str(photo.source))
            if pixels.shape[1:] != (photo.height, photo.width):
                raise ValueError(
                    f"{photo.source} is {pixels.shape[2]}x{pixels.shape[1]} when upright, "
                    f"but its labels are for {photo.width}x{photo.height}"
                )
            (frame,) = encode(self.trunk, [view.of_pixels(pixels)], view.side)
            return {"tokens": frame.tokens.half(), "pixels": frame.pixels}

        saved = cached(self.folder / f"{self.key(index)}-{number}.pt", encode_view, device)
        labels = view.of_labels(photo).to(device)
        return Frame(saved["tokens"], saved["pixels"], labels.width, labels.height), labels


@cache
def content_key(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:24]
