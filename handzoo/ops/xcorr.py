"""Depth-wise cross-correlation, the matching step of Siamese trackers."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from handzoo.ops import native
from handzoo.ops.registration import (
    check_feature_maps,
    define,
    follow_autocast,
    needs_standard_operators,
)


def depthwise_xcorr(search: Tensor, template: Tensor) -> Tensor:
    """Slide each channel of `template` [N or 1,C,h,w] over that of `search` [N,C,H,W].

    Returns [N,C,H-h+1,W-w+1], channels-last if `search` is.
    """
    op = reference if needs_standard_operators() else _op
    return op(search, template, False)


def reference(search: Tensor, template: Tensor, full: bool = False) -> Tensor:
    """The operator in plain PyTorch. With `full` it is its own transpose, a full convolution."""
    rows, columns = template.shape[2:]
    if full:
        search = F.pad(search, (columns - 1, columns - 1, rows - 1, rows - 1))
        template = template.flip(2, 3)
    if isinstance(template.shape[0], torch.SymInt) and torch.onnx.is_in_onnx_export():
        return _as_matrix_product(search, template)
    if template.shape[0] == 1:
        return F.conv2d(search, template.transpose(0, 1), groups=search.shape[1])
    filters = template.flatten(0, 1).unsqueeze(1)
    planes = F.conv2d(search.flatten(0, 1).unsqueeze(0), filters, groups=filters.shape[0])
    return planes[0].unflatten(0, search.shape[:2])


def _as_matrix_product(search: Tensor, template: Tensor) -> Tensor:
    """For any number of templates, which as groups of an ONNX convolution would be fixed."""
    (height, width), (rows, columns) = search.shape[2:], template.shape[2:]
    strips = search[:, :, torch.arange(height - rows + 1)[:, None] + torch.arange(rows)]
    lags = torch.arange(width)[:, None] - torch.arange(width - columns + 1)
    inside = (lags >= 0) & (lags < columns)
    shifted = F.pad(template, (0, 1))[..., torch.where(inside, lags, columns)]
    return strips.flatten(3) @ shifted.flatten(2, 3)


def _allocate(search: Tensor, template: Tensor, full: bool = False) -> Tensor:
    check_feature_maps(search=search, template=template)
    batch, channels, height, width = search.shape
    templates, _, rows, columns = template.shape
    if templates != batch and templates != 1:
        raise ValueError(f"template must have a batch size of {batch} or 1, got {templates}")
    if rows < 1 or columns < 1 or (not full and (rows > height or columns > width)):
        raise ValueError(
            f"template of size {rows}x{columns} must be non-empty and no larger than "
            f"search of size {height}x{width}"
        )
    sign = 1 if full else -1
    shape = (batch, channels, height + sign * (rows - 1), width + sign * (columns - 1))
    return torch.empty(
        shape, dtype=search.dtype, device=search.device, memory_format=_memory_format(search)
    )


def _memory_format(x: Tensor) -> torch.memory_format:
    if not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last):
        return torch.channels_last
    return torch.contiguous_format


def _dense(x: Tensor) -> Tensor:
    return x if x.is_contiguous() else x.contiguous(memory_format=_memory_format(x))


def _run(search: Tensor, template: Tensor, full: bool = False) -> Tensor:
    out = _allocate(search, template, full)
    if out.numel() == 0:
        return out
    if native.needs_widening(search):
        return out.copy_(_run(search.float(), template.float(), full))
    kernels = native.kernels_for(search)
    if kernels and kernels.xcorr.default(_dense(search), _dense(template), full, out):
        return out
    return out.copy_(reference(search, template, full))


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
    search, template, ctx.full = inputs
    ctx.save_for_backward(search, template)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
    # Both gradients are this operator again, so they can be differentiated in turn.
    search, template = ctx.saved_tensors
    search_grad = template_grad = None
    if ctx.needs_input_grad[0]:
        search_grad = _op(grad, template, not ctx.full)
    if ctx.needs_input_grad[1]:
        larger, smaller = (grad, search) if ctx.full else (search, grad)
        template_grad = _op(larger, smaller, False).sum_to_size(template.shape)
    return search_grad, template_grad, None


_op = define(
    "depthwise_xcorr",
    "(Tensor search, Tensor template, bool full=False) -> Tensor",
    _run,
    _allocate,
)
torch.library.register_autograd(_op, _backward, setup_context=_save)
follow_autocast(_op, features=2)
