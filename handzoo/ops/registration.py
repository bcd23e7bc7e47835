"""What the native operators share: their place in torch's dispatcher, and argument checks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_library = torch.library.Library("handzoo", "FRAGMENT")


def define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Define `torch.ops.handzoo.<name>` for every device. `fake` only allocates the result."""
    # torch.library.custom_op would add several microseconds to each call.
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"handzoo::{name}", fake, lib=_library)
    return getattr(torch.ops.handzoo, name).default


def follow_autocast(op: Any, features: int) -> None:
    """Under autocast, cast the first `features` arguments as torch does for a convolution."""

    def cast_and_call(device: str, *args: Any) -> Any:
        dtype = torch.get_autocast_dtype(device)
        cast = [x.to(dtype) if x.dtype in _FLOATS[:3] else x for x in args[:features]]
        with torch.autocast(device, enabled=False):
            return op(*cast, *args[features:])

    for device in ("cpu", "cuda", "mps"):
        _library.impl(op, partial(cast_and_call, device), f"Autocast{device.upper()}")


def needs_standard_operators() -> bool:
    """Whether ONNX export, forward-mode autograd or torch.func is at work.

    None of them sees into a custom operator, and forward mode would silently give no tangent.
    """
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return torch.onnx.is_in_onnx_export()
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def check_feature_maps(**maps: Tensor) -> None:
    """Raise unless all are 4-D with the same floating dtype, device and number of channels."""
    first_name, first = next(iter(maps.items()))
    for name, x in maps.items():
        if x.dim() != 4:
            raise ValueError(f"{name} must have shape [N, C, H, W], got {list(x.shape)}")
        if x.dtype not in _FLOATS:
            raise TypeError(f"{name} must have a floating-point dtype, got {x.dtype}")
        if x is first:
            continue
        if x.dtype != first.dtype:
            raise TypeError(f"{name} has dtype {x.dtype} but {first_name} has {first.dtype}")
        if x.device != first.device:
            raise ValueError(f"{name} is on device {x.device} but {first_name} on {first.device}")
        if x.shape[1] != first.shape[1]:
            raise ValueError(
                f"{name} has {x.shape[1]} channels but {first_name} has {first.shape[1]}"
            )
