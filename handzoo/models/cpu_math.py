"""The trunk's matrix products, sent to oneDNN during CPU inference.

Eager PyTorch gives float32 products to MKL, which leaves AVX-512 unused on AMD processors and
cannot fuse an activation or a residual. Without AVX-512, MKL is the faster. There, as everywhere
else, these are the plain PyTorch calls.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

# With fewer tokens, a call per head costs more than it saves.
MIN_TOKENS_FOR_HEAD_LOOP = 400


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    add: Tensor | None = None,
    gelu: bool = False,
) -> Tensor:
    """Return `x @ weight.T + bias`, either plus `add` or through a GELU."""
    if _suits_onednn(x, weight, add):
        fused = torch.ops.mkldnn._linear_pointwise
        result: Tensor
        if add is not None:
            result = fused.binary(x, add, weight, bias, "add")
        else:
            result = fused(x, weight, bias, "gelu" if gelu else "none", [], "none")
        return result
    return finished(F.linear(x, weight, bias), add, gelu)


def finished(y: Tensor, add: Tensor | None, gelu: bool) -> Tensor:
    if add is not None:
        return y + add
    return F.gelu(y) if gelu else y


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention on [batch, tokens, heads, width] tensors."""
    q, k, v = (part.transpose(1, 2) for part in (queries, keys, values))
    if q.is_cpu and q.dtype == torch.bfloat16 and q.requires_grad:
        # The fused kernel's bfloat16 backward pass is four times slower than these products.
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        return ((q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v).transpose(1, 2)
    if not _suits_onednn(q) or q.shape[2] < MIN_TOKENS_FOR_HEAD_LOOP:
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)
    mixed = q.new_empty(queries.shape)
    q = q * q.shape[-1] ** -0.5
    for image in range(q.shape[0]):
        for head in range(q.shape[1]):
            scores = linear(q[image, head], k[image, head].contiguous())
            torch.softmax(scores, -1, out=scores)
            mixed[image, :, head] = linear(scores, v[image, head].T.contiguous())
    return mixed


def _suits_onednn(x: Tensor, *others: Tensor | None) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not x.is_cpu or not x.numel():
        return False
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, *others)):
        return False
    if not torch.backends.mkldnn.is_available():
        return False
    if x.dtype == torch.bfloat16:
        return has_fast_bfloat16()
    return x.dtype == torch.float32 and has_avx512()


def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_fast_bfloat16() -> bool:
    """Whether this processor multiplies bfloat16 natively; emulation is slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported())
