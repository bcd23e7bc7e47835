"""A frozen linear layer in 8-bit integers, for x86 processors. It needs no calibration."""

from __future__ import annotations

import platform
from typing import Any

import torch
from torch import Tensor

# Without VNNI, two products are summed in 16 bits, which larger weights would overflow.
WEIGHT_LEVELS = 63


def has_int8() -> bool:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return x86 and torch.backends.mkldnn.is_available()


class Int8Linear:
    """Each token gets its own scale, so a result depends on nothing else in the batch."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias = weight, bias
        self.steps = weight.abs().amax(1).clamp(min=1e-12) / WEIGHT_LEVELS
        whole = (weight / self.steps[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(whole, None)
        self.no_offsets = torch.zeros(len(weight), dtype=torch.long)
        self.sums = whole.sum(1) * self.steps

    def __reduce__(self) -> tuple[Any, ...]:
        """oneDNN's packed weights cannot be copied or pickled."""
        return Int8Linear, (self.weight, self.bias)

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low).clamp(min=1e-12) / 255
        whole = (rows - (low - step / 2)).mul_(1 / step).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            *(whole, 1.0, 0, self.packed, self.steps, self.no_offsets, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        result: Tensor = product.mul_(step).addcmul_(low, self.sums).add_(self.bias)
        return result.unflatten(0, x.shape[:-1])
