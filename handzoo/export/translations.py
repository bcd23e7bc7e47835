"""ONNX forms of the operators whose standard ones fail on an empty batch."""

from __future__ import annotations

from typing import Any

import torch
from onnxscript import opset20 as op


def group_norm(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    """The standard form reshapes to [N, groups, -1], and no -1 can be inferred when N is 0."""
    count = op.Constant(value_ints=[groups])
    per_group = op.Div(op.ReduceProd(op.Shape(x, start=1)), count)
    grouped = op.Reshape(x, op.Concat(op.Shape(x, end=1), count, per_group, axis=0), allowzero=1)
    ones, zeros = (op.Constant(value_floats=[value] * groups) for value in (1.0, 0.0))
    normal = op.InstanceNormalization(grouped, ones, zeros, epsilon=eps)
    positions = op.Constant(value_ints=list(range(1, len(x.shape) - 1)))
    scaled = op.Mul(op.Reshape(normal, op.Shape(x), allowzero=1), op.Unsqueeze(weight, positions))
    return op.Add(scaled, op.Unsqueeze(bias, positions))


TRANSLATIONS: dict[Any, Any] = {torch.ops.aten.group_norm.default: group_norm}
