import math

import pytest
import torch

from handzoo.nn import SiamCARHead, SiamCARMaps, siamcar_loss


def exact_maps(box, size=16):
    """Every cell predicts `box`, and is undecided about the rest."""
    ys, xs = torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij")
    distances = torch.stack([xs - box[0], ys - box[1], box[2] - xs, box[3] - ys])[None]
    return SiamCARMaps(torch.zeros(1, 2, size, size), torch.zeros(1, 1, size, size), distances)


@pytest.mark.parametrize("batch", [0, 3])
def test_shapes(batch):
    maps = SiamCARHead(32)(torch.randn(batch, 32, 16, 16))
    assert [tuple(each.shape) for each in maps] == [(batch, n, 16, 16) for n in (2, 1, 4)]
    assert (maps.distances > 0).all()


def test_losses_have_their_worked_values():
    box = torch.tensor([2.0, 3, 12, 13])
    losses = siamcar_loss(exact_maps(box), box[None])
    assert losses["class"] == pytest.approx(math.log(2))
    assert losses["centerness"] == pytest.approx(math.log(2))
    assert losses["box"] == pytest.approx(0, abs=1e-6)
    wider = siamcar_loss(exact_maps(torch.tensor([2.0, 3, 22, 13])), box[None])
    assert wider["box"] == pytest.approx(3 * math.log(201 / 101))


def test_only_the_central_cells_are_positive():
    box = torch.tensor([2.0, 3, 12, 13])
    maps = exact_maps(box)
    siamcar_loss(maps._replace(classes=maps.classes.requires_grad_()), box[None])[
        "class"
    ].backward()
    expected = torch.zeros(16, 16, dtype=torch.bool)
    expected[6:11, 5:10] = True
    assert torch.equal(maps.classes.grad[0, 1] < 0, expected)


@pytest.mark.parametrize("box", [[40.0, 40, 50, 50], [math.nan] * 4])
def test_an_absent_object_trains_only_the_background(box):
    head = SiamCARHead(16)
    losses = siamcar_loss(head(torch.randn(1, 16, 16, 16)), torch.tensor([box]))
    sum(losses.values()).backward()
    assert losses["class"] > 0 and losses["centerness"] == losses["box"] == 0
    assert all(weight.grad.isfinite().all() for weight in head.parameters())


def test_a_head_whose_boxes_have_blown_up_is_still_pulled_back():
    head = SiamCARHead(8)
    torch.nn.init.constant_(head.regress.bias, 20.0)
    maps = head(torch.zeros(1, 8, 16, 16))
    siamcar_loss(maps, torch.tensor([[2.0, 2, 13, 13]]))["box"].backward()
    assert (head.regress.bias.grad > 0).all()
