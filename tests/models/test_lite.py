import copy
import csv

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import handzoo
from handzoo import boxes as box_ops
from handzoo.cli import app
from handzoo.cli.detect import SAMPLE
from handzoo.data.photos import read_labelled_photos
from handzoo.media.photos import read_photo
from handzoo.metrics.contact import contact_metrics
from handzoo.metrics.evaluation import predict_photos
from handzoo.models.facetouch.cover import COLOUR

NAME = "contact_rcnn_lite"
FACE_CENTRE = (230, 155)


@pytest.fixture(scope="module")
def model():
    return handzoo.load(NAME, min_score=0.2)


@pytest.fixture(scope="module")
def photo():
    return read_photo(SAMPLE)


def command(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--model", NAME])
    assert result.exit_code == status, result.output
    return result.output


def is_grey(picture):
    return all(abs(a - b) < 8 for a, b in zip(picture.getpixel(FACE_CENTRE), COLOUR, strict=True))


def test_a_face_is_found_and_covered_only_on_request(model, photo):
    scene = model.predict(photo)
    assert box_ops.contains(scene.faces.boxes[0], torch.tensor(FACE_CENTRE))
    assert scene.faces.touch.shape == scene.faces.scores.shape and scene.bodies is None
    assert not is_grey(scene.draw())
    assert is_grey(handzoo.load(NAME, cover_faces=True, min_score=1).predict(photo).draw())


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (480, 640)])
def test_a_blank_picture_is_empty(size):
    scene = handzoo.load(NAME).predict(torch.full((3, *size), 128, dtype=torch.uint8))
    assert scene.to_dict() == {"width": size[1], "height": size[0], "hands": [], "faces": []}


def test_a_batch_with_gradients_equals_its_pictures_alone_and_folded(model, photo):
    pictures = [photo, photo[:, :90], photo.flip(2)]
    for together, picture in zip(model(pictures), pictures, strict=True):
        alone = model.predict(picture)
        torch.testing.assert_close(together.faces.boxes, alone.faces.boxes, atol=0.02, rtol=0)
        torch.testing.assert_close(together.hands.contact, alone.hands.contact, atol=1e-3, rtol=0)


def test_predictions_follow_every_change_of_the_weights(model, photo):
    before = model.predict(photo).faces.scores
    changed = copy.deepcopy(model)
    assert torch.equal(changed.predict(photo).faces.scores, before)
    with torch.no_grad():
        changed.first.network.fine.bias -= 50
    assert not changed.predict(photo).faces
    changed.load_state_dict(model.state_dict())
    assert torch.equal(changed.predict(photo).faces.scores, before)
    with torch.inference_mode():
        assert len(handzoo.load(NAME).predict(photo).faces)


def test_the_loss_reaches_both_stages(photo):
    model = handzoo.load(NAME).train()
    hands = [{"box": [240, 160, 280, 200], "contact": {"self": 1}, "side": "left"}]
    faces = [{"box": [205, 120, 260, 190], "touch": 1}]
    labels = handzoo.Scene.from_dict({"width": 512, "height": 512, "faces": faces, "hands": hands})
    sum(model.loss([photo], [labels]).values()).backward()
    for part in (*model.first.children(), model.hand.encoder):
        gradients = [p.grad for p in part.parameters() if p.grad is not None]
        assert 0 < torch.nn.utils.get_total_norm(gradients) < torch.inf


def test_a_bad_side_is_refused():
    with pytest.raises(ValueError, match="side must be"):
        handzoo.load(NAME, side=0)


def test_facetouch_covers_with_it_and_refuses_gradcam(tmp_path):
    command("facetouch", SAMPLE, "-o", tmp_path)
    assert is_grey(Image.open(next(tmp_path.rglob("*.annotated.jpg"))))
    assert "has no Grad-CAM" in command("facetouch", SAMPLE, "-o", tmp_path, "--gradcam", status=1)


def test_track_and_facetouch_find_events_with_it(shared, tmp_path):
    video = shared / "data/videos/demo/signing_face_touch.mp4"
    for name, table in (("track", "events.csv"), ("facetouch", "touches.csv")):
        command(name, video, "-o", tmp_path / name, "--fps", 10, "--no-draw")
        rows = csv.DictReader((tmp_path / name / table).read_text("utf-8-sig").splitlines())
        assert any(float(row["end_time"]) - float(row["start_time"]) > 0.2 for row in rows)


def test_the_shipped_weights_work_on_everyday_photos(model, shared):
    labels = read_labelled_photos(shared / "data/photos/val.jsonl", ["coco-people", "osie"])
    figures = contact_metrics(predict_photos(model, labels), labels)
    assert figures["hand_ap"] > 0.5
    assert figures["object_ap"] > 0.4
