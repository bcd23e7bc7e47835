"""The truncated signature of piecewise-linear paths."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def path_signature(paths: Tensor, depth: int = 4) -> Tensor:
    """Return the signature of `paths` [..., points, C] as [..., C + C^2 + ... + C^depth].

    Levels follow each other, each in row-major order, without the constant term. The result is
    differentiable, and half-precision paths are summed in float32.
    """
    if paths.ndim < 2 or not paths.shape[-2] or not paths.is_floating_point():
        raise ValueError(
            "paths must be floating-point [..., points, C] with at least one point, "
            f"got {paths.dtype} {list(paths.shape)}"
        )
    if depth < 1:
        raise ValueError(f"depth must be 1 or more, got {depth}")
    with torch.autocast(paths.device.type, enabled=False):
        # Time goes last, so that every product runs over contiguous memory.
        points = paths.to(torch.promote_types(paths.dtype, torch.float32)).mT.contiguous()
        steps = points.diff()
        levels: list[Tensor] = []
        so_far: list[Tensor] = []
        for level in range(1, depth + 1):
            # By Chen's identity a segment adds `factor` (x) step to this level. Horner's rule
            # builds the factor from the lower levels of the path before the segment.
            factor = torch.ones_like(steps[..., :1, :])
            for lower, before in enumerate(so_far):
                factor = before + _outer(factor, steps / (level - lower))
            levels.append((factor @ steps.mT).flatten(-2))
            if level < depth:
                so_far.append(F.pad(_outer(factor, steps).cumsum(-1), (1, 0))[..., :-1])
        return torch.cat(levels, -1).to(paths.dtype)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-2) * b.unsqueeze(-3)).flatten(-3, -2)
