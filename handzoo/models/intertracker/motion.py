"""The motion module: it follows boxes through the feature maps of any trunk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.frame import Frame
from handzoo.models.intertracker.priors import CENTRE_FILTER
from handzoo.models.intertracker.siamese import (
    TEMPLATE,
    Appearance,
    Canvas,
    Search,
    SiameseNetwork,
    into_cells,
    out_of_cells,
    search_windows,
)
from handzoo.nn import SiamCARMaps, siamcar_loss
from handzoo.scene import Regions

MIN_SIDE = 4.0
# Decoding; distances are in sides of the previous box.
SHIFT_SIGMA = 0.6
SIZE_PENALTY = 0.3
VOTE_POWER = 4
SIZE_RATE = 0.8
MOMENTUM = 0.5
REFRESH_RATE = 0.3
# The class loss weighs the few foreground cells as much as all others, which inflates logits.
SCORE_OFFSET = 3.0
DOUBT = 0.7
JUMP_SIGMA = 2.0
JUMP_MARGIN = 0.1


def _empty() -> Tensor:
    return torch.zeros(0)


@dataclass(eq=False)
class TrackState(Regions):
    """K tracks. Index it to drop some, and `TrackState.cat` it with a new one to add some."""

    scores: Tensor = field(default_factory=_empty)
    """[K] confidence that the box is on its object."""
    velocity: Tensor = field(default_factory=_empty)
    doubted: Tensor = field(default_factory=_empty)
    """[K] the number of frames since the object was last found with confidence."""
    templates: Tensor = field(default_factory=_empty)
    filters: Tensor = field(default_factory=_empty)
    colours: Tensor = field(default_factory=_empty)

    @property
    def appearance(self) -> Appearance:
        return Appearance(self.templates, self.filters, self.colours)


@dataclass
class Example:
    """K objects to learn from: as first seen, as last seen, and where they are now."""

    first: Frame
    first_boxes: Tensor
    recent: Frame
    recent_boxes: Tensor
    current: Frame
    guesses: Tensor
    """The boxes around which `current` is searched."""
    boxes: Tensor


class MotionModule(nn.Module):
    """A frame's `tokens` may be any [channels, h, w] map that spans the picture."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.network = SiameseNetwork(channels)

    @torch.no_grad()
    def start(self, frame: Frame, boxes: Tensor) -> TrackState:
        boxes = _fitted(boxes.to(frame.tokens.device), frame)
        if boxes.shape[0] == 0:
            return TrackState(boxes, boxes[:, 0])
        first = self.network.describe(self.network.prepare(frame), boxes)
        zeros = torch.zeros_like(boxes)
        known = Appearance.stack([first, first])._asdict()
        return TrackState(boxes, zeros[:, 0] + 1, None, zeros[:, :2], zeros[:, 0], **known)

    @torch.no_grad()
    def step(self, frame: Frame, state: TrackState) -> TrackState:
        """Return the tracks in the next frame. `state` is left as it was."""
        if state.boxes.shape[0] == 0:
            return state
        canvas = self.network.prepare(frame)
        guesses = _fitted(state.boxes + MOMENTUM * state.velocity.tile(2), frame)
        boxes, scores = self._locate(canvas, guesses, state)
        rows = (scores < DOUBT).nonzero()[:, 0]
        if torch.compiler.is_exporting() or len(rows):
            doubtful = state[rows]
            other, better = self._locate(canvas, _likeliest_places(canvas, doubtful), doubtful)
            taken = better > scores[rows] + JUMP_MARGIN
            boxes[rows] = torch.where(taken[:, None], other, boxes[rows])
            scores[rows] = torch.where(taken, better, scores[rows])

        trust = (scores / DOUBT).clamp(max=1)[:, None]
        size = box_ops.sizes(state.boxes).lerp(box_ops.sizes(boxes), SIZE_RATE * trust.square())
        boxes = _fitted(box_ops.from_centres(box_ops.centres(boxes), size), frame)
        moved = box_ops.centres(boxes) - box_ops.centres(state.boxes)
        found = scores >= DOUBT
        return replace(
            state,
            boxes=boxes,
            scores=scores,
            velocity=moved * (found & (state.doubted == 0))[:, None],
            doubted=torch.where(found, 0, state.doubted + 1),
            **self._refreshed(canvas, boxes, state.appearance, REFRESH_RATE * found)._asdict(),
        )

    def _locate(self, canvas: Canvas, guesses: Tensor, state: TrackState) -> tuple[Tensor, Tensor]:
        windows = search_windows(guesses)
        boxes, scores = _decode(self.network(self.network.look(canvas, windows, state.appearance)))
        return out_of_cells(boxes, windows), scores

    def _refreshed(
        self, canvas: Canvas, boxes: Tensor, known: Appearance, rates: Tensor
    ) -> Appearance:
        """Move the recent memory towards this frame. The first one never changes."""
        parts = []
        for old, new in zip(known, self.network.describe(canvas, boxes), strict=True):
            recent = old[:, 1].lerp(new, rates.view(-1, *[1] * (new.ndim - 1)))
            parts.append(torch.stack([old[:, 0], recent], 1))
        return Appearance(*parts)

    def loss(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Return SiamCAR's three losses."""
        network = self.network
        searches, wanted = [], []
        # Ridge regression needs float32.
        with torch.autocast(network.project.device.type, enabled=False):
            for e in examples:
                memories = [
                    network.describe(network.prepare(frame), _fitted(boxes, frame))
                    for frame, boxes in ((e.first, e.first_boxes), (e.recent, e.recent_boxes))
                ]
                windows = search_windows(_fitted(e.guesses, e.current))
                canvas = network.prepare(e.current)
                searches.append(network.look(canvas, windows, Appearance.stack(memories)))
                wanted.append(into_cells(e.boxes, windows))
        maps = network(Search(*map(torch.cat, zip(*searches, strict=True))))
        return siamcar_loss(maps, torch.cat(wanted))


def _decode(maps: SiamCARMaps) -> tuple[Tensor, Tensor]:
    """Return each map's box, in cells, and its score."""
    boxes, points = maps.boxes(), maps.points()
    logits = maps.classes.diff(dim=1).flatten(1)
    shift = (points - points.mean(0)).norm(dim=1) / TEMPLATE
    resizing = (box_ops.sizes(boxes) / TEMPLATE).log().abs().sum(-1)
    prior = (-((shift / SHIFT_SIGMA) ** 2) / 2 - SIZE_PENALTY * resizing).exp()
    confidence = logits.sigmoid() * maps.centerness.sigmoid().flatten(1) * prior
    best, peaks = confidence.max(1, keepdim=True)
    # Cells that agree with the peak vote, which places the box to a fraction of a cell.
    agreeing = box_ops.iou(boxes, boxes.gather(1, peaks[..., None].expand(-1, -1, 4))) > 0.6
    votes = (confidence / best.clamp(min=1e-30)) ** VOTE_POWER * agreeing + 1e-12
    voted = (votes[..., None] * boxes).sum(1) / votes.sum(1, keepdim=True)
    return voted, (logits.gather(1, peaks)[:, 0] - SCORE_OFFSET).sigmoid()


def _likeliest_places(canvas: Canvas, state: TrackState) -> Tensor:
    """Move each box to where its object's centre most likely is, in the whole picture."""
    answers = state.filters[:, :, CENTRE_FILTER].mean(1) @ canvas.unit.flatten(1)
    rows, columns = canvas.unit.shape[1:]
    ys, xs = (torch.arange(n, device=answers.device) + 0.5 for n in (rows, columns))
    cell = canvas.frame.cell(canvas.unit, answers)
    points = torch.cartesian_prod(ys, xs).flip(1) * cell
    side = box_ops.areas(state.boxes).sqrt().clamp(min=2 * cell.mean())
    reach = JUMP_SIGMA * side * (1 + state.doubted).sqrt()
    distances = (points - box_ops.centres(state.boxes)[:, None]).norm(dim=-1) / reach[:, None]
    best = (answers * (-distances.square() / 2).exp()).argmax(1)
    return _fitted(box_ops.from_centres(points[best], box_ops.sizes(state.boxes)), canvas.frame)


def _fitted(boxes: Tensor, frame: Frame) -> Tensor:
    """Clip boxes to the picture, leaving each at least MIN_SIDE pixels a side."""
    limit = box_ops.pair(frame.width, frame.height, boxes)
    least = limit.clamp(max=MIN_SIDE)
    start = torch.minimum(boxes[:, :2].clamp(min=0), limit - least)
    return torch.cat([start, boxes[:, 2:].clamp(start + least, limit)], 1)
