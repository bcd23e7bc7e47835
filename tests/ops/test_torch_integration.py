"""The native operators behave like torch's own."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from handzoo.nn import AffinityPooling, SiameseCorrelation


class Both(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.correlate = AffinityPooling(8, 2), SiameseCorrelation()
        nn.init.normal_(self.pool.norm.weight)

    def forward(self, hands, unions, hand_index):
        return self.correlate(self.pool(hands, unions, hand_index), hands[:1, :, :3, :3])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_opcheck_xcorr(memory_format):
    search = torch.randn(2, 4, 9, 8).contiguous(memory_format=memory_format).requires_grad_()
    template = torch.randn(1, 4, 3, 2, requires_grad=True)
    report = torch.library.opcheck(torch.ops.handzoo.depthwise_xcorr, (search, template))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_opcheck_affinity(affinity_arguments, dtype):
    args = affinity_arguments(dtype=dtype)
    for i in (0, 1, 2, 4, 5):
        args[i].requires_grad_()
    report = torch.library.opcheck(torch.ops.handzoo.affinity_pool, (*args, 1e-5))
    assert set(report.values()) == {"SUCCESS"}


def test_compile_with_no_graph_break(affinity_arguments):
    model = Both()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
    for pairs in (5, 9):
        args = affinity_arguments(pairs=pairs)[1:4]
        results = [f(*args) for f in (compiled, model)]
        torch.testing.assert_close(*results)
        grads = (torch.autograd.grad(y.sum(), [*model.parameters()]) for y in results)
        torch.testing.assert_close(*grads)


def test_export_with_any_number_of_pairs(affinity_arguments):
    model, pairs = Both(), {0: torch.export.Dim("pairs", min=2)}
    example = tuple(affinity_arguments()[1:4])
    program = torch.export.export(model, example, dynamic_shapes=(None, pairs, pairs))
    assert torch.ops.handzoo.affinity_pool.default in {node.target for node in program.graph.nodes}
    args = affinity_arguments(pairs=11)[1:4]
    torch.testing.assert_close(program.module()(*args), model(*args))


def test_onnx_export_uses_standard_operators(affinity_arguments):
    pytest.importorskip("onnxscript")
    pytest.importorskip("onnxruntime")
    model, args = Both().eval(), tuple(affinity_arguments()[1:4])
    (result,) = torch.onnx.export(model, args, dynamo=True, verbose=False)(*args)
    torch.testing.assert_close(result, model(*args), atol=1e-3, rtol=1e-3)


def test_forward_mode_and_func_transforms_agree_with_backward(affinity_arguments):
    model, (hands, unions, index) = Both(), affinity_arguments()[1:4]

    def loss(x):
        return model(hands, x, index).mean()

    (expected,) = torch.autograd.grad(loss(unions.requires_grad_()), unions)
    torch.testing.assert_close(torch.func.grad(loss)(unions), expected)
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(loss(forward_ad.make_dual(unions, expected))).tangent
    torch.testing.assert_close(slope, expected.square().sum())


def test_autocast(device, affinity_arguments):
    model, args = Both().to(device), affinity_arguments(device=device)[1:4]
    with torch.autocast(device, torch.bfloat16):
        result = model(*args)
    expected = model(*args)
    assert result.dtype == torch.bfloat16
    assert (result - expected).norm() < 0.03 * expected.norm()
    result.sum().backward()
    assert all(
        p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters()
    )


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
class TestOnAGpu:
    def test_a_graph_captured_on_a_side_stream_replays(self, device, affinity_arguments):
        model, args = Both().to(device), affinity_arguments(device=device)[1:4]
        graphed = torch.cuda.make_graphed_callables(Both().to(device), tuple(args))
        graphed.load_state_dict(model.state_dict())
        args = affinity_arguments(device=device)[1:4]
        results = [graphed(*args), model(*args)]
        torch.testing.assert_close(*results)
        for result in results:
            result.sum().backward()
        grads = ([p.grad for p in m.parameters()] for m in (graphed, model))
        torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)

    def test_offsets_beyond_32_bits(self, device, affinity_arguments):
        if torch.cuda.mem_get_info()[0] < 24e9:
            pytest.skip("needs 24 GB of GPU memory")
        model = Both().to(device, torch.bfloat16).requires_grad_(False)
        sizes = {"pairs": 2**31 // (8 * 49) + 9, "dtype": torch.bfloat16}
        hands, unions, index = affinity_arguments(**sizes, device=device)[1:4]
        last = model(hands, unions, index)[-4:]
        torch.testing.assert_close(last, model(hands, unions[-4:], index[-4:]))
