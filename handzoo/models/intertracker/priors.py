"""Maps of where a tracked object is, fitted to that one object with no training."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.models.close_up import coverage, into_window

FILTERS = 5
CENTRE_FILTER = 0
RIDGE = 0.7
NEWTON_STEPS = 13
COLOUR_LEVELS = 8
COLOUR_BINS = COLOUR_LEVELS**3


def unit_features(features: Tensor) -> Tensor:
    """Scale each position of [C, h, w] to length 1, and add a constant channel for a bias."""
    features = features.float().contiguous()
    unit = features * features.square().sum(0).clamp(min=1e-12).rsqrt()
    return torch.cat([unit, torch.full_like(unit[:1], 0.5)])


def fit_filters(unit: Tensor, boxes: Tensor) -> Tensor:
    """Return [K, FILTERS, C] linear filters that tell each box from the rest of `unit` [C, h, w].

    `boxes` are in the picture's unit square. By ridge regression, four filters answer with the
    box's centre, its inside, and x and y within it. The last is the box's mean feature.
    """
    picture = boxes.new_tensor([0, 0, 1, 1]).expand_as(boxes)
    near = box_ops.clip(box_ops.grow(boxes, 2.2), 1, 1)
    points = torch.cat([_grid(boxes, 6), _grid(near, 10), _grid(picture, 7)], 1).clamp(0, 1)
    sampled = F.grid_sample(unit[None], 2 * points[None] - 1, "bilinear", "border", False)
    samples = sampled[0].permute(1, 2, 0).contiguous()

    place = 2 * (points - box_ops.centres(boxes)[:, None]) / box_ops.sizes(boxes)[:, None]
    inside = (place.abs().amax(-1, keepdim=True) <= 1).float()
    centre = (-2 * place.square().sum(-1, keepdim=True)).exp()
    answers = torch.cat([centre, inside, place * inside], -1)
    gram = samples @ samples.mT + RIDGE * torch.eye(points.shape[1], device=points.device)
    weights = _solve(gram, answers)
    fitted, mean = (torch.cat([weights, centre], -1).mT @ samples).split([FILTERS - 1, 1], 1)
    return torch.cat([fitted, F.normalize(mean, dim=-1)], 1)


def _solve(gram: Tensor, answers: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return torch.cholesky_solve(answers, torch.linalg.cholesky_ex(gram).L)
    # ONNX has no solver. The ridge bounds the condition number, and so the steps that this needs.
    identity = torch.eye(gram.shape[-1])
    inverse = identity / (gram * identity).sum((1, 2), keepdim=True)
    for _ in range(NEWTON_STEPS):
        inverse = inverse @ (2 * identity - gram @ inverse)
    return inverse @ answers


def _grid(boxes: Tensor, size: int) -> Tensor:
    steps = (torch.arange(size, device=boxes.device) + 0.5) / size
    return boxes[:, None, :2] + torch.cartesian_prod(steps, steps) * box_ops.sizes(boxes)[:, None]


def count_colours(crops: Tensor, boxes: Tensor, windows: Tensor, visible: Tensor) -> Tensor:
    """Return histograms [K, 2, COLOUR_BINS] of the colours inside and outside each box.

    `crops` [K, 3, n, n] show the `windows`, of which `visible` [K, n, n] lies in the picture.
    """
    relative = into_window(boxes, windows)
    inside = coverage(relative, crops.shape[-1])
    # A box's rim is often background, so its core counts more.
    core = inside + 2 * coverage(box_ops.grow(relative, 0.7), crops.shape[-1])
    weights = (torch.stack([core, 1 - inside], 1) * visible[:, None]).flatten(2)
    counts = weights.new_zeros(crops.shape[0], 2, COLOUR_BINS)
    counts.scatter_add_(2, _bins(crops)[:, None].expand_as(weights), weights)
    return F.normalize(counts, p=1, dim=2)


def colour_maps(crops: Tensor, histograms: Tensor) -> Tensor:
    """Rate every pixel by each of M pairs of histograms [K, M, 2, bins]; 1 is the object's."""
    inside, outside = histograms.unbind(2)
    ratings = (inside - outside) / (inside + outside + 1 / COLOUR_BINS)
    bins = _bins(crops)[:, None].expand(-1, ratings.shape[1], -1)
    return ratings.gather(2, bins).unflatten(2, crops.shape[2:])


def _bins(crops: Tensor) -> Tensor:
    red, green, blue = (crops * (COLOUR_LEVELS / 256)).long().flatten(2).unbind(1)
    return (red * COLOUR_LEVELS + green) * COLOUR_LEVELS + blue
