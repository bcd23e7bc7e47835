import pytest

import handzoo
from handzoo import boxes as box_ops
from handzoo.video import find_contacts


@pytest.fixture(scope="module")
def model():
    return handzoo.load("intertracker")


def test_a_photo_links_the_hand_to_its_bottle(model, shared):
    scene = model.predict(shared / "data/videos/demo/bottle.jpg")
    assert len(scene.hands) == len(scene.objects) == 1 and scene.hands.ids is None
    width, height = box_ops.sizes(scene.touched_boxes()[0])
    assert height > 1.5 * width


def test_two_bottles_are_taken_and_one_is_put_back(model, shared):
    scenes = model.stream(shared / "data/videos/demo/bottles.mp4", fps=3)
    first, second, third = find_contacts(scenes).rows()
    assert [row["object_id"] for row in (first, second, third)] in ([0, 1, 2], [1, 0, 2])
    assert first["end_time"] < 3 and second["end_time"] < 3 and 7 < third["start_time"] < 8
