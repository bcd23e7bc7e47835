import random

import pytest
import torch

from handzoo.nn import SiameseCorrelation
from handzoo.ops import depthwise_xcorr, xcorr

LAYOUTS = [
    lambda x: x,
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: x.repeat_interleave(2, 3)[..., ::2],
    lambda x: x.mT.contiguous().mT,
]


def pair(device="cpu", size=30, extent=15, channels=16, **options):
    return [torch.randn(2, channels, n, n, device=device, **options) for n in (size, extent)]


@pytest.mark.parametrize(("size", "extent"), [(30, 15), (31, 7), (29, 5), (64, 3), (64, 15)])
def test_tracker_sizes(device, check_xcorr, size, extent):
    search, template = pair(device, size, extent, channels=17)
    check_xcorr(search[:1], template[:1])


def test_random_sizes_and_layouts(device, check_xcorr):
    draw = random.Random(0)
    for _ in range(30):
        batch, channels = draw.randint(1, 2), draw.choice([1, 3, 8, 16, 19])
        rows, columns = draw.randint(1, 12), draw.choice([1, 2, 3, 6, 9, 14, 35])
        shape = (batch, channels, rows + draw.randint(0, 14), columns + draw.randint(0, 40))
        search = torch.randn(shape, device=device)
        template = torch.randn(draw.choice([1, batch]), channels, rows, columns, device=device)
        check_xcorr(draw.choice(LAYOUTS)(search), draw.choice(LAYOUTS)(template))


def test_a_search_far_beyond_the_usual_size(device, check_xcorr):
    check_xcorr(torch.randn(1, 2, 300, 260, device=device), torch.randn(1, 2, 2, 3, device=device))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes(device, check_xcorr, dtype):
    check_xcorr(*pair(device, 20, 7, dtype=dtype))


def test_bfloat16_sums_in_float32(device):
    # A bfloat16 running total would stop at 256.
    search, template = (x.fill_(1) for x in pair(device, 24, 20, dtype=torch.bfloat16))
    assert depthwise_xcorr(search, template).unique().tolist() == [400]


@pytest.mark.parametrize(("batch", "templates", "channels"), [(0, 0, 4), (0, 1, 4), (2, 2, 0)])
def test_empty(device, check_xcorr, batch, templates, channels):
    search = torch.randn(batch, channels, 9, 9, device=device)
    check_xcorr(search, torch.randn(templates, channels, 3, 3, device=device))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_reaches_only_the_outputs_that_see_it(device, value):
    search, template = pair(device)
    search[1, 3, 2, 27] = value
    expected = torch.zeros(2, 16, 16, 16, dtype=torch.bool, device=device)
    expected[1, 3, :3, 13:] = True
    assert torch.equal(~depthwise_xcorr(search, template).isfinite(), expected)


def test_a_loud_channel_does_not_disturb_the_others(device):
    search, template = pair(device, channels=32)
    quiet = depthwise_xcorr(search, template)
    search[0, 0] *= 1e20
    assert torch.equal(depthwise_xcorr(search, template)[:, 1:], quiet[:, 1:])


def test_channels_last_is_kept(device):
    search, template = pair(device)
    out = SiameseCorrelation()(LAYOUTS[1](search), template)
    assert out.is_contiguous(memory_format=torch.channels_last)


def test_second_derivatives():
    search, template = pair(size=5, extent=2, channels=2, dtype=torch.float64)
    inputs = (search.requires_grad_(), template[:1].requires_grad_())
    assert torch.autograd.gradgradcheck(depthwise_xcorr, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        (torch.zeros(4, 3, 3), ValueError, "template must have shape"),
        (torch.zeros(3, 4, 3, 3), ValueError, "batch size of 2 or 1, got 3"),
        (torch.zeros(2, 5, 3, 3), ValueError, "template has 5 channels"),
        (torch.zeros(2, 4, 3, 10), ValueError, "no larger than search"),
        (torch.zeros(2, 4, 0, 3), ValueError, "non-empty"),
        (torch.zeros(2, 4, 3, 3).double(), TypeError, "template has dtype torch.float64"),
        (torch.zeros(2, 4, 3, 3).long(), TypeError, "floating-point"),
        (torch.zeros(2, 4, 3, 3, device="meta"), ValueError, "template is on device meta"),
    ],
)
def test_bad_arguments_are_named(template, error, message):
    with pytest.raises(error, match=message):
        depthwise_xcorr(torch.zeros(2, 4, 9, 9), template)


def test_the_kernel_runs_and_not_the_reference(monkeypatch, require):
    require(xcorr.native.native_status().library, "a C++ compiler")
    monkeypatch.delattr(xcorr, "reference")
    search, template = pair(requires_grad=True)
    depthwise_xcorr(search, template).sum().backward()
    torch.testing.assert_close(
        template.grad[..., 0, 0], search[..., :16, :16].sum((2, 3)), atol=1e-4, rtol=0
    )
