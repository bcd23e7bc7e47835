import math

import pytest
import torch

from handzoo.ops import path_signature


def levels_of(path, depth=4):
    channels = path.shape[-1]
    parts = path_signature(path, depth).split([channels**k for k in range(1, depth + 1)])
    return [path.new_ones(1), *parts]


def test_a_segment_gives_scaled_powers_of_its_step():
    path = torch.tensor([[1.0, 2, 3], [0.5, 4, 2]])
    power = torch.ones(1)
    for k, level in enumerate(levels_of(path)):
        torch.testing.assert_close(level, power / math.factorial(k))
        power = torch.kron(power, path[1] - path[0])


def test_level_two_is_row_major():
    right_then_up = torch.tensor([[0.0, 0], [1, 0], [1, 1]])
    assert path_signature(right_then_up, 2).tolist() == [1, 1, 0.5, 1, 0, 0.5]


@pytest.mark.parametrize("cut", [1, 4, 7])
def test_chens_identity(cut):
    path = torch.randn(9, 3, dtype=torch.double, generator=torch.Generator().manual_seed(cut))
    first, second = levels_of(path[: cut + 1]), levels_of(path[cut:])
    for k, level in enumerate(levels_of(path)):
        joined = sum(torch.kron(first[i], second[k - i]) for i in range(k + 1))
        torch.testing.assert_close(level, joined)


def test_batches_shifts_and_still_paths():
    torch.manual_seed(0)
    images = torch.rand(2, 5, 64, 3)
    signatures = path_signature(images)
    assert signatures.shape == (2, 5, 120)
    torch.testing.assert_close(signatures[1, 3], path_signature(images[1, 3]))
    torch.testing.assert_close(signatures, path_signature(images + 0.25), atol=1e-4, rtol=1e-4)
    assert not path_signature(torch.ones(7, 3)).any()
    assert path_signature(torch.ones(1, 3)).tolist() == [0] * 120
    assert path_signature(images[:0]).shape == (0, 5, 120)
    assert path_signature(images.bfloat16()).dtype == torch.bfloat16


def test_gradient():
    torch.manual_seed(0)
    path = torch.randn(2, 4, 2, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p: path_signature(p, 3), path)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="floating-point"):
        path_signature(torch.zeros(4, 3, dtype=torch.uint8))
    with pytest.raises(ValueError, match="depth"):
        path_signature(torch.zeros(4, 3), 0)
