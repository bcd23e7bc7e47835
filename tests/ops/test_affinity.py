import random

import pytest
import torch

from handzoo.nn import AffinityPooling
from handzoo.ops import affinity, affinity_pool


@pytest.mark.parametrize("side", [1, 3, *range(5, 15), 17])
def test_every_roi_size(device, check_affinity, affinity_arguments, side):
    check_affinity(*affinity_arguments(2, 3, 12, (side, side), 3, device=device))


def test_the_papers_width(device, check_affinity, affinity_arguments):
    check_affinity(*affinity_arguments(2, 3, 256, groups=32, device=device))


def test_random_sizes_and_layouts(device, check_affinity, affinity_arguments):
    draw = random.Random(0)
    for _ in range(15):
        groups, size = draw.randint(1, 9), (draw.randint(3, 9), draw.randint(3, 9))
        counts = (draw.randint(1, 4), draw.randint(1, 40), groups * draw.randint(1, 7))
        args = affinity_arguments(*counts, size, groups, device=device)
        args[0] = args[0].mT.contiguous().mT
        args[2] = args[2].contiguous(memory_format=torch.channels_last)
        args[3] = args[3].int().repeat_interleave(2)[::2]
        check_affinity(*args)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes(device, check_affinity, affinity_arguments, dtype):
    check_affinity(*affinity_arguments(channels=40, dtype=dtype, device=device))


@pytest.mark.parametrize("hands", [0, 2])
def test_no_pairs(device, check_affinity, affinity_arguments, hands):
    check_affinity(*affinity_arguments(hands, 0, device=device))


def test_scores_that_would_overflow_exp(device, check_affinity, affinity_arguments):
    args = affinity_arguments(device=device)
    args[0] *= 15
    check_affinity(*args)


def test_a_nan_stays_in_its_pair(device, affinity_arguments):
    args = affinity_arguments(device=device)
    args[2][4, 0, 0, 0] = torch.nan
    assert affinity_pool(*args).isnan().flatten(1).any(1).nonzero().tolist() == [[4]]


def gradients(args, upstream):
    leaves = [args[i].requires_grad_() for i in (0, 1, 2, 4, 5)]
    return torch.autograd.grad(affinity_pool(*args), leaves, upstream)


def test_a_gradient_that_all_pairs_share(device, affinity_arguments):
    args = affinity_arguments(device=device)
    upstream = torch.randn_like(args[2][:1]).expand_as(args[2])
    torch.testing.assert_close(gradients(args, upstream), gradients(args, upstream.contiguous()))


def test_threads_that_share_a_hand_give_the_same_gradients_each_time(device, affinity_arguments):
    args = affinity_arguments(2, 60, 32, device=device)
    upstream, threads, runs = torch.randn_like(args[2]), torch.get_num_threads(), []
    try:
        for count in (1, 5, 5):
            torch.set_num_threads(count)
            runs.append(gradients(args, upstream))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(runs[0], runs[1], rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(runs[1], runs[2], rtol=0, atol=0)


def test_second_derivatives(affinity_arguments):
    args = affinity_arguments(2, 3, 4, (2, 2), dtype=torch.float64)
    for i in (0, 1, 2, 4, 5):
        args[i].requires_grad_()
    assert torch.autograd.gradgradcheck(affinity_pool, args, fast_mode=True)


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_an_index_out_of_range_is_named(device, affinity_arguments, index):
    args = affinity_arguments(device=device)
    args[3][5] = index
    with pytest.raises(IndexError, match=f"hand_index holds {index}, .* 3 hands"):
        affinity_pool(*args)


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, torch.zeros(2, 8, 7, 7), ValueError, "queries must have shape"),
        (2, torch.zeros(7, 8, 7, 5), ValueError, "unions must have shape"),
        (2, torch.zeros(7, 6, 7, 7), ValueError, "unions has 6 channels"),
        (2, torch.zeros(7, 8, 7, 7).half(), TypeError, "unions has dtype"),
        (3, torch.zeros(6).long(), ValueError, r"hand_index must have shape \[7\]"),
        (3, torch.zeros(7), TypeError, "hand_index must have dtype"),
        (3, torch.zeros(7, device="meta").long(), ValueError, "hand_index is on device meta"),
        (4, torch.zeros(4), ValueError, "weight must have shape"),
        (6, 3, ValueError, "groups must divide"),
        (6, 0, ValueError, "groups must divide"),
    ],
)
def test_bad_arguments_are_named(affinity_arguments, position, value, error, message):
    args = affinity_arguments()
    args[position] = value
    with pytest.raises(error, match=message):
        affinity_pool(*args)


def test_the_kernel_runs_and_not_the_reference(
    monkeypatch, require, check_affinity, affinity_arguments
):
    require(affinity.native.native_status().library, "a C++ compiler")
    monkeypatch.delattr(affinity, "reference")
    for side in (5, 7, 14):
        check_affinity(*affinity_arguments(size=(side, side)))


def test_the_layer_equals_the_papers_equations_in_value_and_gradient(affinity_arguments):
    _, hands, unions, index, *_ = affinity_arguments(dtype=torch.float64)
    layer = AffinityPooling(8, groups=2).double()
    assert torch.equal(layer(hands, unions, index), hands[index])
    torch.nn.init.normal_(layer.norm.weight)
    scores = layer.hand_projection(hands[index]).flatten(2).mT @ layer.union_projection(
        unions
    ).flatten(2)
    pooled = (unions.flatten(2) @ scores.softmax(-1).mT).view_as(unions)
    results = [layer(hands, unions, index), hands[index] + layer.norm(pooled)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), [*layer.parameters()]) for y in results)
    )
