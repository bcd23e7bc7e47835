"""Geometry of x1, y1, x2, y2 boxes. Every function broadcasts over leading dimensions."""

from __future__ import annotations

import torch
from torch import Tensor

# Keeps an untrained regressor's exponent finite.
MAX_LOG_RATIO = 5.0
# Each of a caller's boxes is paired with up to 100 hands, or searched for in every frame.
MAX_GIVEN = 1000


def check_count(boxes: Tensor, kind: str) -> None:
    if boxes.ndim == 2 and len(boxes) > MAX_GIVEN:
        raise ValueError(f"got {len(boxes)} {kind} for one picture, over the limit of {MAX_GIVEN}")


def pair(x: float, y: float, like: Tensor) -> Tensor:
    """Return [x, y] in the type and on the device of `like`. `new_tensor` would not export."""
    return torch.tensor([x, y], device=like.device).to(like.dtype)


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def from_centres(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def grow(boxes: Tensor, factor: float | Tensor) -> Tensor:
    return from_centres(centres(boxes), sizes(boxes) * factor)


def squares(boxes: Tensor) -> Tensor:
    """Return the concentric squares whose side is each box's longer one."""
    return from_centres(centres(boxes), sizes(boxes).amax(-1, keepdim=True))


def union(a: Tensor, b: Tensor) -> Tensor:
    corners = torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])
    return torch.cat(corners, -1)


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """Return the shared box, whose sizes are negative where `a` and `b` lie apart."""
    corners = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    return torch.cat(corners, -1)


def areas(boxes: Tensor) -> Tensor:
    return sizes(boxes).clamp(min=0).prod(-1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = areas(intersection(a, b))
    return shared / (areas(a) + areas(b) - shared).clamp(min=1e-9)


def votes(kept: Tensor, boxes: Tensor, weights: Tensor, min_iou: float) -> Tensor:
    """Return the matrix [K, N] that averages, for each kept box, over the `boxes` it overlaps."""
    shares = torch.where(iou(kept[:, None], boxes) > min_iou, weights, 0)
    return shares / shares.sum(1, keepdim=True)


def gaps(a: Tensor, b: Tensor) -> Tensor:
    """Return the shortest distance between the boxes, 0 where they overlap."""
    return sizes(intersection(a, b)).clamp(max=0).norm(dim=-1)


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    return ((points >= boxes[..., :2]) & (points <= boxes[..., 2:])).all(-1)


def clip(boxes: Tensor, width: float, height: float) -> Tensor:
    return torch.minimum(boxes.clamp(min=0), pair(width, height, boxes).tile(2))


def mirror(boxes: Tensor, width: float) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([width - x2, y1, width - x1, y2], -1)


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return centre offsets in units of the anchor's size, then log size ratios."""
    shift = (centres(boxes) - centres(anchors)) / sizes(anchors)
    return torch.cat([shift, (sizes(boxes) / sizes(anchors)).log()], -1)


def decode(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Invert `encode`."""
    centre = centres(anchors) + offsets[..., :2] * sizes(anchors)
    return from_centres(centre, sizes(anchors) * offsets[..., 2:].clamp(max=MAX_LOG_RATIO).exp())
