from functools import partial

import pytest
import torch
import torch.nn.functional as F

from handzoo import ops
from handzoo.ops import native
from handzoo.ops.native import builder

CPU_TARGETS = {target.name: target for target in builder.cpu_targets()}
# The largest error allowed, as a share of the largest expected value.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@pytest.fixture(params=[*CPU_TARGETS, "reference", "cuda"])
def device(request, monkeypatch):
    """Runs a test on each set of kernels that this machine can run, and on the reference."""
    torch.manual_seed(0)
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        monkeypatch.setenv("HANDZOO_CUDA", "1")
        monkeypatch.setenv("HANDZOO_STRICT", "1")
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        return "cuda"
    if request.param == "reference":
        monkeypatch.setattr(native, "kernels_for", lambda tensor: None)
        return "cpu"
    names = list(CPU_TARGETS)
    if names.index(request.param) < names.index(native.cpu_target().name):
        pytest.skip(f"needs a processor with {request.param}")
    monkeypatch.setattr(native, "cpu_target", lambda: CPU_TARGETS[request.param])
    return "cpu"


def direct_xcorr(search, template):
    rows, columns = template.shape[2:]
    windows = search.unfold(2, rows, 1).unfold(3, columns, 1)
    return (windows * template[:, :, None, None]).sum((-2, -1))


def direct_affinity(queries, hands, unions, hand_index, weight, bias, groups):
    attention = torch.einsum("pcij,pckl->pijkl", queries[hand_index], unions).flatten(3).softmax(3)
    pooled = torch.einsum("pijk,pck->pcij", attention, unions.flatten(2))
    return hands[hand_index] + F.group_norm(pooled.contiguous(), groups, weight, bias)


def assert_matches(op, oracle, *args):
    """Compare the result and every gradient with the oracle's, in float64 on the CPU."""
    floats = [i for i, x in enumerate(args) if torch.is_tensor(x) and x.is_floating_point()]
    ours, exact = list(args), [x.cpu() if torch.is_tensor(x) else x for x in args]
    for i in floats:
        ours[i] = args[i].detach().requires_grad_()
        exact[i] = exact[i].detach().double().requires_grad_()
    result, expected = op(*ours), oracle(*exact)
    assert result.dtype == args[0].dtype
    upstream = torch.randn_like(result)
    grads = torch.autograd.grad(result, [ours[i] for i in floats], upstream)
    wanted = torch.autograd.grad(expected, [exact[i] for i in floats], upstream.cpu().double())
    for got, want in zip((result, *grads), (expected, *wanted), strict=True):
        limit = TOLERANCES[result.dtype] * max(1, want.abs().max().item() if want.numel() else 0)
        torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=limit)


@pytest.fixture
def check_xcorr():
    return partial(assert_matches, ops.depthwise_xcorr, direct_xcorr)


@pytest.fixture
def check_affinity():
    return partial(assert_matches, ops.affinity_pool, direct_affinity)


@pytest.fixture
def affinity_arguments():
    def make(hands=3, pairs=7, channels=8, size=(7, 7), groups=2, dtype=None, device="cpu"):
        normal = partial(torch.randn, dtype=dtype, device=device)
        return [
            normal(hands, channels, *size) * 1.5 / channels**0.5,
            normal(hands, channels, *size),
            normal(pairs, channels, *size),
            torch.randint(max(hands, 1), (pairs,), device=device),
            normal(channels),
            normal(channels),
            groups,
        ]

    return make
