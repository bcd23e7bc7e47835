"""The ways to compute each native operator from PyTorch, for benchmarks/kernels.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from handzoo.nn import AffinityPooling
from handzoo.ops import affinity, depthwise_xcorr

OURS = "handzoo"


@dataclass
class Case:
    """One size of one operator. Each rival is a call and the leaves whose gradients it needs."""

    name: str
    flops: int
    rivals: dict[str, tuple[Callable[[], Tensor], list[Tensor]]]


def grouped_conv(search, template):
    """The usual trick: every plane of the batch is a group of one convolution."""
    return F.conv2d(
        search.flatten(0, 1)[None],
        template.flatten(0, 1)[:, None],
        groups=len(search) * search.shape[1],
    )


def fft_correlation(search, template):
    size, dtype = search.shape[2:], search.dtype
    search, template = search.float(), template.float()
    spectrum = torch.fft.rfft2(search) * torch.fft.rfft2(template, size).conj()
    extent = size[0] - template.shape[2] + 1
    return torch.fft.irfft2(spectrum, size)[..., :extent, :extent].to(dtype)


def correlation_case(batch, channels, size, extent, *, compiled, **like):
    search = torch.randn(batch, channels, size, size, **like).requires_grad_()
    template = torch.randn(batch, channels, extent, extent, **like).requires_grad_()
    forms = {OURS: depthwise_xcorr, "conv2d": grouped_conv, "FFT": fft_correlation}
    if compiled:
        forms["compiled conv2d"] = torch.compile(grouped_conv, dynamic=False)
    leaves = [search, template]
    rivals = {name: (partial(form, *leaves), leaves) for name, form in forms.items()}
    # This rival is handed its favourite layout for free.
    last = search.detach().flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    filters = template.detach().flatten(0, 1)[:, None].clone(memory_format=torch.channels_last)
    leaves = [last.requires_grad_(), filters.requires_grad_()]
    rivals["conv2d, channels-last"] = (partial(F.conv2d, *leaves, groups=len(filters)), leaves)
    flops = 2 * batch * channels * (extent * (size - extent + 1)) ** 2
    return Case(f"{batch}\N{MULTIPLICATION SIGN}{channels}, {size}/{extent}", flops, rivals)


def loop_form(layer, hands, unions, hand_index, *, repeat):
    """A loop over hands that projects every union. The pairs must be grouped by hand.

    The authors' code copies the hand for each pair before projecting it, as `repeat` does.
    """
    results = []
    for hand, group in zip(hands.split(1), unions.chunk(len(hands)), strict=True):
        if repeat:
            hand = hand.repeat(len(group), 1, 1, 1)
        queries = layer.hand_projection(hand).flatten(2)
        attention = (queries.mT @ layer.union_projection(group).flatten(2)).softmax(-1)
        results.append(hand + layer.norm((group.flatten(2) @ attention.mT).view_as(group)))
    return torch.cat(results)


def folded_form(layer, hands, unions, hand_index):
    norm, queries = layer.norm, layer.queries(hands)
    return affinity.reference(
        queries, hands, unions, hand_index, norm.weight, norm.bias, norm.num_groups, norm.eps
    )


def sdpa_form(layer, hands, unions, hand_index):
    queries = layer.queries(hands).flatten(2).mT.contiguous()[hand_index, None]
    values = unions.flatten(2).mT.contiguous()[:, None]
    pooled = F.scaled_dot_product_attention(queries, values, values, scale=1.0)
    return hands[hand_index] + layer.norm(pooled[:, 0].mT.reshape(unions.shape))


def affinity_case(count, objects, channels, size, *, compiled, **like):
    layer = AffinityPooling(channels).to(**like)
    torch.nn.init.normal_(layer.norm.weight)
    # Small features keep the softmax soft, where no rival is slowed by denormal numbers.
    hands = (0.5 * torch.randn(count, channels, size, size, **like)).requires_grad_()
    unions = (0.5 * torch.randn(count * objects, channels, size, size, **like)).requires_grad_()
    hand_index = torch.arange(count, device=like["device"]).repeat_interleave(objects)
    forms = {
        OURS: AffinityPooling.__call__,
        "paper's form": partial(loop_form, repeat=True),
        "loop, hand shared": partial(loop_form, repeat=False),
        "folded": folded_form,
        "SDPA": sdpa_form,
    }
    if compiled:
        forms["compiled folded"] = torch.compile(folded_form, dynamic=False)
    leaves = [hands, unions, *layer.parameters()]
    rivals = {
        name: (partial(form, layer, hands, unions, hand_index), leaves)
        for name, form in forms.items()
    }
    flops = 4 * count * channels * size**2 * (objects * size**2 + channels)
    times = "\N{MULTIPLICATION SIGN}"
    return Case(f"{count}{times}{objects}, {channels}{times}{size}{times}{size}", flops, rivals)
