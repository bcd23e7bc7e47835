"""Affinity pooling: each position of a hand attends to the positions of a hand-object union."""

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


def affinity_pool(
    queries: Tensor,
    hands: Tensor,
    unions: Tensor,
    hand_index: Tensor,
    weight: Tensor,
    bias: Tensor,
    groups: int,
    eps: float = 1e-5,
) -> Tensor:
    """Pool each union under its hand's queries, apply GroupNorm, and add the hand.

    `queries` and `hands` are [N,C,h,w], `unions` and the result [P,C,h,w]. `hand_index` [P] gives
    each union's hand, in any order. `weight` and `bias` [C], `groups` and `eps` are the norm's.
    """
    op = reference if needs_standard_operators() else _op
    return op(queries, hands, unions, hand_index, weight, bias, groups, eps)


def reference(
    queries: Tensor,
    hands: Tensor,
    unions: Tensor,
    hand_index: Tensor,
    weight: Tensor,
    bias: Tensor,
    groups: int,
    eps: float,
) -> Tensor:
    """The operator in plain PyTorch."""
    values = unions.flatten(2)
    scores = queries.flatten(2).index_select(0, hand_index).transpose(1, 2) @ values
    pooled = values @ scores.softmax(-1).transpose(1, 2)
    normal = F.group_norm(pooled, groups, weight.to(pooled.dtype), bias.to(pooled.dtype), eps)
    return hands.index_select(0, hand_index) + normal.view_as(unions)


def _allocate(
    queries: Tensor,
    hands: Tensor,
    unions: Tensor,
    hand_index: Tensor,
    weight: Tensor,
    bias: Tensor,
    groups: int,
    eps: float,
) -> Tensor:
    check_feature_maps(hands=hands, unions=unions, queries=queries)
    pairs, channels, height, width = unions.shape
    if height < 1 or width < 1 or channels < 1:
        raise ValueError(f"unions must have channels and positions, got {list(unions.shape)}")
    if groups < 1 or channels % groups:
        raise ValueError(f"groups must divide the {channels} channels, got {groups}")
    if hand_index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"hand_index must have dtype int64 or int32, got {hand_index.dtype}")
    for name, x, shape in (
        ("unions", unions, (pairs, *hands.shape[1:])),
        ("queries", queries, hands.shape),
        ("hand_index", hand_index, (pairs,)),
        ("weight", weight, (channels,)),
        ("bias", bias, (channels,)),
    ):
        if x.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(x.shape)}")
        if x.device != hands.device:
            raise ValueError(f"{name} is on device {x.device} but hands on {hands.device}")
    return unions.new_empty(unions.shape)


def _check_range(hand_index: Tensor, hands: int) -> None:
    if hands and hand_index.is_cuda and torch.cuda.is_current_stream_capturing():
        return  # a CUDA graph cannot wait for the values; the kernel gives such a pair NaN
    for index in torch.stack(hand_index.aminmax()).tolist():
        if not 0 <= index < hands:
            raise IndexError(f"hand_index holds {index}, which is out of range for {hands} hands")


def _run(*args: Any) -> Tensor:
    out = _allocate(*args)
    queries, hands, unions, hand_index, weight, bias, groups, eps = args
    if out.numel() == 0:
        return out
    _check_range(hand_index, len(hands))
    if native.needs_widening(unions):
        return out.copy_(_run(queries.float(), hands.float(), unions.float(), *args[3:]))
    if kernels := native.kernels_for(unions):
        tensors = (queries, hands, unions, hand_index.long(), weight.float(), bias.float())
        if kernels.affinity_forward.default(*(x.contiguous() for x in tensors), groups, eps, out):
            return out
    return out.copy_(reference(*args))


# The backward operator takes the forward's arguments with the result's gradient in place of
# `hands`. It returns the gradients of queries, hands, unions, weight and bias.


def _allocate_gradients(*args: Any) -> list[Tensor]:
    queries, grad, unions, _, weight, bias = args[:6]
    check_feature_maps(unions=unions, grad=grad)
    if grad.shape != unions.shape:
        raise ValueError(f"grad must have shape {list(unions.shape)}, got {list(grad.shape)}")
    union_grad = _allocate(queries, queries, *args[2:])
    others = [x.new_empty(x.shape) for x in (queries, queries, weight, bias)]
    return [*others[:2], union_grad, *others[2:]]


def _reference_gradients(*args: Any) -> tuple[Tensor, ...]:
    queries, grad, unions, hand_index, weight, bias, groups, eps = args

    def forward(*x: Tensor) -> Tensor:
        return reference(x[0], x[1], x[2], hand_index, x[3], x[4], groups, eps)

    pull_back = torch.func.vjp(forward, queries, torch.zeros_like(queries), unions, weight, bias)[1]
    return pull_back(grad)


def _run_backward(*args: Any) -> list[Tensor]:
    out = _allocate_gradients(*args)
    queries, grad, unions, hand_index, weight, _, groups, eps = args
    if unions.numel() == 0:
        return [x.zero_() for x in out]
    _check_range(hand_index, len(queries))
    if native.needs_widening(unions):
        wide = _run_backward(queries.float(), grad.float(), unions.float(), *args[3:])
        return [x.copy_(y) for x, y in zip(out, wide, strict=True)]
    if kernels := native.kernels_for(unions):
        if grad.stride(0) == 0:  # as a summed loss gives it; a copy would be as large as `unions`
            grad = grad[:1]
        tensors = (
            x.contiguous() for x in (queries, grad, unions, hand_index.long(), weight.float())
        )
        by_pair = unions.new_empty((2, *unions.shape[:2]), dtype=torch.float32)
        if kernels.affinity_backward.default(*tensors, groups, eps, *out[:3], *by_pair):
            return [*out[:3], *(x.copy_(y) for x, y in zip(out[3:], by_pair.sum(1), strict=True))]
    return [x.copy_(y) for x, y in zip(out, _reference_gradients(*args), strict=True)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    queries, _, unions, hand_index, weight, bias, *ctx.norm = inputs
    ctx.save_for_backward(queries, unions, hand_index, weight, bias)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    queries, *saved = ctx.saved_tensors
    # With create_graph the gradients must be differentiable themselves.
    gradients = _reference_gradients if torch.is_grad_enabled() else _backward_op
    *features, weight_grad, bias_grad = gradients(queries, grad, *saved, *ctx.norm)
    return *features, None, weight_grad, bias_grad, None, None


_SHARED = "Tensor unions, Tensor hand_index, Tensor weight, Tensor bias, int groups, float eps"
_op = define(
    "affinity_pool", f"(Tensor queries, Tensor hands, {_SHARED}) -> Tensor", _run, _allocate
)
_backward_op = define(
    "affinity_pool_backward",
    f"(Tensor queries, Tensor grad, {_SHARED}) -> Tensor[]",
    _run_backward,
    _allocate_gradients,
)
torch.library.register_autograd(_op, _backward, setup_context=_save)
follow_autocast(_op, features=3)
