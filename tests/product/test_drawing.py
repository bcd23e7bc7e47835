import numpy as np
import pytest
import torch
from PIL import Image

from handzoo.drawing import STATE_COLOURS
from handzoo.scene import Hands, People, Regions, Scene


def hands(*boxes, **columns):
    contact = torch.tensor([[0.1, 0.1, 0.1, 0.9]] * len(boxes))
    return Hands(torch.tensor(boxes).float(), contact=contact, **columns)


def drawn(scene, scale=1):
    return np.asarray(scene.draw(Image.new("RGB", (scene.width * scale, scene.height * scale))))


def test_masks_are_pasted_over_their_boxes_even_partly_outside():
    masks = torch.zeros(3, 28, 28)
    masks[:, :14] = 1
    scene = Scene(40, 30, hands([10, 4, 20, 24], [-10, -4, 5, 16], [50, 0, 60, 9], masks=masks))
    expected = torch.zeros(3, 30, 40, dtype=torch.bool)
    expected[0, 4:14, 10:20] = expected[1, :6, :5] = True
    assert torch.equal(scene.paste_masks(), expected)
    assert Scene(40, 30).paste_masks().shape == (0, 30, 40)


def test_labels_leave_a_crowd_of_small_hands_visible():
    boxes = [[x, y, x + 12, y + 12] for x in range(0, 400, 40) for y in range(0, 200, 40)]
    picture = drawn(Scene(400, 300, hands(*boxes)))
    for x1, y1, x2, y2 in boxes:
        assert not picture[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].any()


def test_only_linked_objects_are_drawn():
    objects = Regions(torch.tensor([[200.0, 20, 280, 80], [200, 200, 280, 280]]))
    picture = drawn(Scene(300, 300, hands([20, 40, 60, 80], object=torch.tensor([0])), objects))
    assert picture[50, 199].all() and not picture[190:, 190:].any()


def test_a_scene_is_scaled_to_the_picture():
    picture = drawn(Scene(300, 200, hands([100, 100, 150, 150])), scale=4)
    assert tuple(picture[500, 399]) == STATE_COLOURS["object"] and not picture[500, 401].any()


@pytest.mark.parametrize("size", [(1, 1), (20, 900), (900, 20)])
def test_any_size_and_any_box_can_be_drawn(size):
    odd = hands([5, 5, 5, 5], [-50, -50, 1e6, 1e6], masks=torch.ones(2, 28, 28))
    faces = People(odd.boxes, touch=torch.tensor([torch.nan, 1]))
    assert drawn(Scene(*size, odd, faces=faces, bodies=faces)).shape == (size[1], size[0], 3)


def test_drawing_leaves_the_callers_picture_alone(model, picture):
    array = np.array(picture(size=(200, 150)))
    scene = model.predict(array)
    assert not np.array_equal(np.asarray(scene.draw()), array)
    assert np.array_equal(scene.image.permute(1, 2, 0), np.asarray(picture(size=(200, 150))))
