import copy

import pytest
import torch

import handzoo
from handzoo import boxes
from handzoo.cli.detect import SAMPLE
from handzoo.data.photos import read_labelled_photos
from handzoo.media.photos import read_photo
from handzoo.metrics.contact import contact_metrics
from handzoo.metrics.evaluation import predict_photos
from handzoo.models.int8 import Int8Linear, has_int8


@pytest.fixture(scope="module")
def model():
    return handzoo.load("contact_rcnn")


@pytest.fixture(scope="module")
def photo():
    return read_photo(SAMPLE)


def test_every_hand_is_described(model, photo):
    scene = model.predict(photo)
    hands = scene.hands
    assert len(hands) > 0
    assert hands.scores.min() >= model.min_score
    assert hands.contact.shape == (len(hands), 4)
    assert torch.equal(hands.boxes, boxes.clip(hands.boxes, scene.width, scene.height))
    filled = scene.paste_masks().sum((1, 2)) / boxes.areas(hands.boxes)
    assert ((filled > 0.2) & (filled < 0.95)).all()


@torch.no_grad()
def test_a_batch_of_mixed_sizes_equals_its_pictures_alone(model, photo):
    pictures = [photo, torch.zeros(3, 90, 400, dtype=torch.uint8), photo.flip(2)]
    batch = model([picture / 255 for picture in pictures])
    for together, picture in zip(batch, pictures, strict=True):
        alone = model.predict(picture).hands
        torch.testing.assert_close(together.hands.boxes, alone.boxes, atol=0.02, rtol=0)
        torch.testing.assert_close(together.hands.contact, alone.contact, atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (480, 640)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_picture_has_no_hands(model, size, level):
    scene = model.predict(torch.full((3, *size), level, dtype=torch.uint8))
    assert scene.to_dict() == {"width": size[1], "height": size[0], "hands": []}


def test_boxes_are_in_the_pixels_of_a_large_source(model, photo):
    small = model.predict(photo).hands.boxes
    large = model.predict(photo.repeat_interleave(5, 1).repeat_interleave(5, 2)).hands.boxes
    assert boxes.iou(small[0] * 5, large).max() > 0.7


def test_the_callers_boxes_change_the_contact_and_not_the_hands(model, photo):
    detected = model.predict(photo).hands
    for given in ([], [[0, 0, 300, 300]], torch.tensor([[0, 0, 300, 300], [5, 5, 9, 9]])):
        hands = model.predict(photo, objects=given, bodies=[]).hands
        assert torch.equal(hands.boxes, detected.boxes)
        assert not torch.allclose(hands.contact, detected.contact)
    with pytest.raises(ValueError, match="objects must be"):
        model.predict(photo, objects=[[9, 9, 1, 1]])


def test_the_loss_reaches_every_head_and_not_the_trunk(photo):
    model = handzoo.load("contact_rcnn").train()
    labels = model.predict(photo)
    losses = model.loss([photo, photo[:, :90]], [labels, handzoo.Scene(photo.shape[2], 90)])
    sum(losses.values()).backward()
    for name, head in model.detector.named_children():
        gradients = [p.grad for p in head.parameters() if p.grad is not None]
        assert 0 < torch.nn.utils.get_total_norm(gradients) < torch.inf, name
    assert all(p.grad is None for p in model.trunk.parameters())


def test_the_shipped_weights_work_on_everyday_photos(model, shared):
    labels = read_labelled_photos(shared / "data/photos/val.jsonl", ["osie"])
    figures = contact_metrics(predict_photos(model, labels), labels)
    assert figures["hand_ap"] > 0.75
    assert figures["object_ap"] > 0.65


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_faster_precision_gives_nearly_the_same_features(photo, precision):
    if precision == "int8" and not has_int8():
        pytest.skip("needs an x86 CPU")
    small = {"side": 280}
    exact = handzoo.load("contact_rcnn", **small).encode([photo])[0].tokens
    fast = copy.deepcopy(handzoo.load("contact_rcnn", precision=precision, **small))
    error = (fast.encode([photo])[0].tokens - exact).norm() / exact.norm()
    assert exact.shape == (384, 20, 20)
    assert 0 < error < {"float16": 0.01, "int8": 0.25}[precision]
    assert not fast.predict(photo * 0).hands


@pytest.mark.skipif(not has_int8(), reason="needs an x86 CPU")
def test_an_int8_token_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 32).requires_grad_(False), torch.randn(1, 3, 64)
    tokens[0, 1] *= 1000
    tokens[0, 2] = 7
    rounded = Int8Linear(layer.weight, layer.bias)
    torch.testing.assert_close(rounded(tokens)[:, :1], rounded(tokens[:, :1]))
    assert ((rounded(tokens) - layer(tokens)).norm(dim=2) < 0.02 * layer(tokens).norm(dim=2)).all()


def test_too_many_boxes_are_refused(model, photo):
    many = torch.tensor([[0, 0, 9, 9]]).expand(1001, 4)
    assert len(model.predict(photo, objects=many[1:]).hands)
    with pytest.raises(ValueError, match="1001 objects for one picture, over the limit of 1000"):
        model.predict(photo, objects=many)
    with pytest.raises(ValueError, match="over the limit of 1000"):
        handzoo.load("siamese_tracker").start(photo, many)
