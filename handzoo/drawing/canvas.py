"""Shapes and labels whose weight follows the picture's size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.drawing.masks import stretch

Colour = tuple[int, int, int]

INK = (17, 20, 26)
MASK_OPACITY = 0.4
MIN_FONT_SIZE = 11
# Pillow draws no smooth edges, so curves and slants are drawn this much larger, then reduced.
OVERSAMPLE = 3


class Canvas:
    def __init__(self, image: Image.Image, keep_clear: Tensor) -> None:
        """Draw on `image` itself. Labels avoid the [N, 4] boxes `keep_clear`, and each other."""
        self.image = image
        side = (image.width * image.height) ** 0.5
        self.line = max(1, round(side / 300))
        self.font_size = max(MIN_FONT_SIZE, round(side / 44))
        self._pen = ImageDraw.Draw(image, "RGBA")
        self._taken = keep_clear

    def box(self, box: Tensor, colour: Colour, *, thin: bool = False) -> None:
        """Outline `box` from outside, so that the line covers nothing of a small hand."""
        width = max(1, self.line // 2) if thin else self.line
        x1, y1, x2, y2 = box.round().tolist()
        for reach, thickness, fill in ((width + 1, 1, (*INK, 90)), (width, width, colour)):
            corners = (x1 - reach, y1 - reach, x2 + reach - 1, y2 + reach - 1)
            self._pen.rectangle(corners, outline=fill, width=thickness)

    def mask(self, mask: Tensor, box: Tensor, colour: Colour) -> None:
        patch, x, y = stretch(mask, box, *self.image.size)
        if patch.numel():
            opacity = ((patch - 0.5) * 6 + 0.5).clamp(0, 1) * MASK_OPACITY * 255
            self.image.paste(colour, (x, y), Image.fromarray(opacity.byte().numpy()))

    def link(self, start: Tensor, end: Tensor, colour: Colour, *, dots: bool = True) -> None:
        """Join two points, with a dot on each."""
        radius = self.line + 1.5
        corner = (torch.minimum(start, end) - radius - 1).floor()
        width, height = ((start - end).abs() + 2 * radius + 3).int().tolist()
        ends = [tuple(((point - corner) * OVERSAMPLE).tolist()) for point in (start, end)]
        shape = Image.new("L", (width * OVERSAMPLE, height * OVERSAMPLE))
        pen = ImageDraw.Draw(shape)
        pen.line(ends, 255, self.line * (OVERSAMPLE if dots else OVERSAMPLE - 1))
        for point in ends if dots else ():
            pen.circle(point, radius * OVERSAMPLE, 255)
        x, y = corner.int().tolist()
        self.image.paste(colour, (x, y), shape.reduce(OVERSAMPLE))

    def label(self, box: Tensor, texts: Sequence[str], colour: Colour) -> None:
        """Write beside `box` the first of `texts` that finds free room, or else none."""
        for text in texts:
            tag = _tag(text, colour, self.font_size)
            places = self._places(box, *tag.size)
            covered = box_ops.areas(box_ops.intersection(places[:, None], self._taken))
            # A corner of a close-up can be spared, but nothing of a small hand or another label.
            free = (covered <= 0.04 * box_ops.areas(self._taken)).all(1)
            if free.any() and tag.width <= self.image.width:
                place = places[free][covered[free].sum(1).argmin()]
                self._taken = torch.cat([self._taken, place[None]])
                if box_ops.gaps(place, box) > 2 * self.line:
                    anchor = box_ops.centres(place)
                    self.link(anchor, anchor.clamp(box[:2], box[2:]), colour, dots=False)
                x, y = place[:2].int().tolist()
                self.image.paste(tag, (x, y), tag)
                return

    def _places(self, box: Tensor, width: int, height: int) -> Tensor:
        """Return the boxes that a label could take, best first."""
        x1, y1, x2, y2 = (box.round() + self.line * torch.tensor([-1, -1, 1, 1])).tolist()
        corners = [(x, y) for y in (y1 - height, y2) for x in (x1, x2 - width)]
        corners += [(x2, y1), (x1 - width, y1)]
        for rows in (1.2, 2.4):
            away = round(rows * height)
            corners += [(x, y) for y in (y1 - height - away, y2 + away) for x in (x1, x2 - width)]
        size = torch.tensor([width, height])
        starts = torch.tensor(corners).minimum(torch.tensor(self.image.size) - size).clamp(min=0)
        return torch.cat([starts, starts + size], 1)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=256)
def _tag(text: str, colour: Colour, font_size: int) -> Image.Image:
    size = font_size * OVERSAMPLE
    width, height = round(_font(size).getlength(text) + 0.7 * size), round(1.4 * size)
    tag = Image.new("RGBA", (width, height), (*colour, 0))
    pen = ImageDraw.Draw(tag)
    pen.rounded_rectangle((0, 0, width - 1, height - 1), size // 4, colour)
    pen.text((width / 2, height / 2), text, INK, _font(size), "mm", stroke_width=size / 60)
    return tag.reduce(OVERSAMPLE)
