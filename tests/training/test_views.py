import pytest
import torch

from handzoo import boxes
from handzoo.scene import Scene
from handzoo.training import augment
from handzoo.training.views import View

LABELS = Scene.from_dict(
    {
        "width": 200,
        "height": 100,
        "hands": [
            {"box": [80, 40, 100, 60], "side": "left", "object": 1},
            {"box": [45, 70, 52, 80], "side": "right", "object": 0},
            {"box": [150, 70, 170, 90], "side": None, "object": 0},
        ],
        "objects": [{"box": [0, 0, 20, 20]}, {"box": [90, 40, 120, 70]}],
    }
)


def test_a_mirrored_window_moves_sides_links_and_cut_hands():
    moved = View((50, 0, 200, 100), mirrored=True).of_labels(LABELS).to_dict()
    assert moved["hands"] == [
        {"box": [100, 40, 120, 60], "side": "right", "object": 0},
        {"box": [30, 70, 50, 90], "side": None, "object": None},
    ]
    assert moved["objects"] == [{"box": [80, 40, 110, 70]}]
    assert moved["ignore"] == [[148, 70, 150, 80]]


@pytest.mark.parametrize("number", range(8))
def test_labels_stay_on_their_pixels(number):
    pixels = torch.zeros(3, 100, 200, dtype=torch.uint8)
    pixels[:, 40:60, 80:100] = 150
    view = View.choose("photo", number, 200, 100)
    rows, columns = view.of_pixels(pixels)[0].nonzero().unbind(1)
    lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert view.of_labels(LABELS).hands.boxes[0].tolist() == lit


def test_a_turned_box_follows_its_pixels():
    crop, angle = torch.zeros(1, 3, 100, 100), torch.tensor([0.5])
    crop[..., 20:30, 60:80] = 1
    rows, columns = (augment.turn(crop, angle)[0, 0] > 0.5).nonzero().unbind(1)
    turned = augment.turn_boxes(torch.tensor([[0.6, 0.2, 0.8, 0.3]]), angle)
    centre = (torch.stack([columns, rows]).float().mean(1) + 0.5) / 100
    torch.testing.assert_close(boxes.centres(turned)[0], centre, atol=0.005, rtol=0)
