"""Supervised contrastive learning: the loss, and the projection head that feeds it."""

from __future__ import annotations

import warnings
from typing import Any, Literal

import torch
from torch import Tensor, nn


class SupConLoss(nn.Module):
    """Pull features of one label together and push the others away.

    Features are normalised here, and the loss is computed in at least float32. It is the mean
    over the anchors that have a positive.

    Args:
        variant: "out" averages over an anchor's positives outside the logarithm, as is usual.
            "in" averages inside it, as FaceTouch's equation 3 does.
    """

    def __init__(self, temperature: float = 0.05, variant: Literal["out", "in"] = "out") -> None:
        super().__init__()
        if not temperature > 0:
            raise ValueError(f"temperature must be positive, got {temperature}")
        if variant not in ("out", "in"):
            raise ValueError(f'variant must be "out" or "in", got {variant!r}')
        self.temperature = temperature
        self.variant = variant

    def extra_repr(self) -> str:
        return f"temperature={self.temperature}, variant={self.variant!r}"

    def forward(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        """Take `features` [B, D] or [B, views, D] and `labels` [B].

        Without labels, an anchor's only positives are the other views of its sample.
        """
        points, labels = _one_row_per_view(features, labels)
        _, classes, members = labels.unique(return_inverse=True, return_counts=True)
        positives = members[classes] - 1
        if not (anchors := int(positives.count_nonzero())):
            warnings.warn(
                "SupConLoss is 0: the batch has no positive pair. Use larger batches, "
                "or two views of each sample.",
                stacklevel=2,
            )
            return points.sum() * 0

        with torch.autocast(points.device.type, enabled=False):
            squares = (points * points).sum(1, keepdim=True)
            # An epsilon here would give a zero vector a gradient that overflows float16.
            points = points * (torch.where(squares > 0, squares, 1) * self.temperature).rsqrt()
            terms = _mean_outside if self.variant == "out" else _mean_inside
            return terms(points, classes, positives) / anchors


def _mean_outside(points: Tensor, classes: Tensor, positives: Tensor) -> Tensor:
    """Return the sum over anchors. Products of `points` are already divided by the temperature."""
    # The mean logit over positives is linear in them, so class sums replace an [N, N] mask.
    sums = torch.zeros_like(points).index_add_(0, classes, points)
    pull = (points * (sums.index_select(0, classes) - points)).sum(1) / positives.clamp(min=1)
    push: Tensor = _LogDenominators.apply(points)
    return ((push - pull) * (positives > 0)).sum()


def _mean_inside(points: Tensor, classes: Tensor, positives: Tensor) -> Tensor:
    anchors = positives.nonzero()[:, 0]
    logits = (points[anchors] @ points.T).scatter_(1, anchors[:, None], -torch.inf)
    pull = logits.masked_fill(classes[anchors, None] != classes, -torch.inf).logsumexp(1)
    return (logits.logsumexp(1) - pull + positives[anchors].to(points.dtype).log()).sum()


class _LogDenominators(torch.autograd.Function):
    """Each point's log-sum-exp over its products with the others.

    The products are symmetric, so the gradient takes one matrix product where autograd takes two.
    """

    @staticmethod
    def forward(context: Any, points: Tensor) -> Tensor:
        logits = (points @ points.T).fill_diagonal_(-torch.inf)
        peaks = logits.amax(1)
        shares = torch.softmax(logits, 1, out=logits)
        context.save_for_backward(points, shares)
        return peaks - shares.amax(1).log()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> Tensor:
        points, shares = context.saved_tensors
        weights = shares * gradient[:, None]
        with torch.autocast(points.device.type, enabled=False):
            result: Tensor = weights.T.contiguous().add_(weights) @ points
        return result


def _one_row_per_view(features: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
    if features.ndim not in (2, 3):
        raise ValueError(f"features must be [B, D] or [B, views, D], got {list(features.shape)}")
    if labels is None:
        labels = torch.arange(len(features))
    if labels.shape not in ((len(features),), (len(features), 1)):
        raise ValueError(
            f"labels must hold one class for each of {len(features)} samples, "
            f"got {list(labels.shape)}"
        )
    views = features.shape[1] if features.ndim == 3 else 1
    points = features.flatten(0, -2).to(torch.promote_types(features.dtype, torch.float32))
    return points, labels.flatten().to(features.device).repeat_interleave(views)


class ProjectionHead(nn.Sequential):
    """FaceTouch's Proj: one layer with a ReLU, used for training and then discarded."""

    def __init__(self, inputs: int, outputs: int = 128) -> None:
        super().__init__(nn.Linear(inputs, outputs), nn.ReLU())
