"""The Siamese network: it describes boxes in one frame and finds them in windows of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.close_up import coverage, into_window, out_of_window
from handzoo.models.dense import Residual
from handzoo.models.frame import Frame
from handzoo.models.intertracker import priors
from handzoo.nn import SiamCARHead, SiamCARMaps, SiameseCorrelation

TEMPLATE, SEARCH = 15, 30
MARGIN = (TEMPLATE - 1) // 2
EMBEDDING, CONTEXT = 32, 48
# Each object is known by how it looked at first and by how it has looked of late.
MEMORIES = 2


class Canvas(NamedTuple):
    """What all tracks read from one frame."""

    frame: Frame
    unit: Tensor
    embedded: Tensor
    pixels: Tensor

    def fractions(self, boxes: Tensor) -> Tensor:
        return boxes / box_ops.pair(self.frame.width, self.frame.height, boxes).tile(2)

    def visible(self, windows: Tensor, size: int) -> Tensor:
        """Return the share of each cell of the windows that lies in the picture."""
        picture = F.pad(box_ops.pair(self.frame.width, self.frame.height, windows), (2, 0))
        return coverage(into_window(picture, windows), size)


class Appearance(NamedTuple):
    """Each field is [K, ...] for one frame, or [K, MEMORIES, ...] for a search."""

    templates: Tensor
    filters: Tensor
    colours: Tensor

    @staticmethod
    def stack(memories: Sequence[Appearance]) -> Appearance:
        return Appearance(*(torch.stack(parts, 1) for parts in zip(*memories, strict=True)))


class Search(NamedTuple):
    """The network's inputs. Searches in different frames can be joined into one batch."""

    templates: Tensor
    features: Tensor
    crops: Tensor
    priors: Tensor


def search_windows(boxes: Tensor) -> Tensor:
    return box_ops.grow(boxes, SEARCH / TEMPLATE)


def into_cells(boxes: Tensor, windows: Tensor) -> Tensor:
    """Express boxes in cells of the response map, whose cell 0 is centred on search bin MARGIN."""
    return into_window(boxes, windows) * SEARCH - (MARGIN + 0.5)


def out_of_cells(boxes: Tensor, windows: Tensor) -> Tensor:
    return out_of_window((boxes + MARGIN + 0.5) / SEARCH, windows)


class SiameseNetwork(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Parameter(torch.randn(EMBEDDING, channels + 1) / 2)
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, EMBEDDING, 3, padding=1),
        )
        self.correlate = SiameseCorrelation()
        self.context = nn.Sequential(
            nn.Conv2d(EMBEDDING + MEMORIES * (priors.FILTERS + 1) + 1, CONTEXT, 1),
            *(Residual(CONTEXT, 32, dilation) for dilation in (1, 3, 7)),
        )
        self.merge = nn.Conv2d(EMBEDDING + CONTEXT, CONTEXT, 1)
        self.spread = Residual(CONTEXT, CONTEXT, 3)
        self.head = SiamCARHead(CONTEXT, typical_side=TEMPLATE)
        self.to(memory_format=torch.channels_last)

    def prepare(self, frame: Frame) -> Canvas:
        unit = priors.unit_features(frame.tokens)
        embedded = (self.project @ unit.flatten(1)).unflatten(1, unit.shape[1:])
        return Canvas(frame, unit, embedded, frame.pixels.contiguous().float())

    def describe(self, canvas: Canvas, boxes: Tensor) -> Appearance:
        windows = search_windows(boxes)
        crops = canvas.frame.pool(canvas.pixels, windows, 2 * SEARCH)
        features = canvas.frame.pool(canvas.embedded, boxes, TEMPLATE, samples=1)
        own = crops[..., TEMPLATE:-TEMPLATE, TEMPLATE:-TEMPLATE]
        return Appearance(
            _standardise(self._embed(features, own)),
            priors.fit_filters(canvas.unit, canvas.fractions(boxes)),
            priors.count_colours(crops, boxes, windows, canvas.visible(windows, 2 * SEARCH)),
        )

    def look(self, canvas: Canvas, windows: Tensor, known: Appearance) -> Search:
        pool = canvas.frame.pool
        crops = pool(canvas.pixels, windows, 2 * SEARCH)
        answers = torch.tensordot(known.filters.flatten(1, 2), canvas.unit, 1)
        pooled = pool(answers, windows, SEARCH, samples=1)
        colours = F.avg_pool2d(priors.colour_maps(crops, known.colours), 2)
        visible = canvas.visible(windows, SEARCH)[:, None]
        return Search(
            known.templates.mean(1),
            pool(canvas.embedded, windows, SEARCH, samples=1) * visible,
            crops,
            torch.cat([3 * pooled, colours, torch.ones_like(visible)], 1) * visible,
        )

    def forward(self, search: Search) -> SiamCARMaps:
        embedded = self._embed(search.features, search.crops)
        response = self.correlate(_standardise(embedded), search.templates) / TEMPLATE**2
        context = self.context(_channels_last(torch.cat([embedded, search.priors], 1)))
        joined = torch.cat([response, context[..., MARGIN:-MARGIN, MARGIN:-MARGIN]], 1)
        maps: SiamCARMaps = self.head(self.spread(self.merge(_channels_last(joined))))
        return maps

    def _embed(self, features: Tensor, crops: Tensor) -> Tensor:
        details: Tensor = self.stem(_channels_last(crops / 64 - 2))
        return (features + details).contiguous()


def _standardise(maps: Tensor) -> Tensor:
    """Give each channel zero mean and unit variance, which makes the correlation normalised."""
    return F.layer_norm(maps.float(), maps.shape[2:], eps=1e-3)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)
