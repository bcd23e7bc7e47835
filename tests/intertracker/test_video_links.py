import pytest
import torch

from handzoo.data.something_else import read_something_else
from handzoo.metrics.video_links import video_link_metrics
from handzoo.scene import Hands, Regions, Scene

HEADER = "frame,id,category,x,y,w,h\n"
HAND, CUP, FAR = [0.0, 0, 40, 40], [20.0, 0, 60, 40], [60.0, 60, 100, 100]


def scene(hand, thing):
    hands = Hands(torch.tensor([hand]), torch.ones(1), object=torch.tensor([0]))
    return Scene(100, 100, hands, Regions(torch.tensor([thing])))


def test_a_link_needs_the_right_hand_and_the_right_object():
    touching, apart = scene(HAND, CUP), scene(HAND, FAR)
    frames = [
        (touching, touching),
        (apart, touching),
        (touching, apart),
        (scene(FAR, CUP), touching),
    ]
    assert video_link_metrics(frames) == pytest.approx({"hand_ap": 0.75, "link_accuracy": 1 / 3})


def test_boxes_are_read_by_frame(tmp_path):
    rows = '0,hand,hand,0,0,40,40\r\n\r\n0,0000,"cup, red",20,0,40,40\r\n2,hand,hand,0,0,40,40\r\n'
    (tmp_path / "7.csv").write_bytes((HEADER + rows).encode("utf-8-sig"))
    frames = read_something_else(tmp_path)[tmp_path / "7.mp4"]
    assert list(frames) == [0, 2]
    assert (frames[0].hands, frames[0].objects) == ([HAND], [CUP])


@pytest.mark.parametrize(
    "row", ["0,hand,hand,1,2,3", "0,hand,hand,1,5,2,5,3,4", "x,hand,hand,1,2,3,4"]
)
def test_a_bad_row_is_named(tmp_path, row):
    (tmp_path / "7.csv").write_text(HEADER + row)
    with pytest.raises(ValueError, match=r"7\.csv, line 2"):
        read_something_else(tmp_path)
