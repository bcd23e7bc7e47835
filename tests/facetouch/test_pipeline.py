import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from typer.testing import CliRunner

import handzoo
from handzoo import boxes as box_ops
from handzoo.cli import app
from handzoo.cli.detect import SAMPLE
from handzoo.media.video import read_video
from handzoo.media.video_writer import VideoWriter
from handzoo.models.facetouch.cover import COLOUR

# The middle of the face in the bundled photo.
FACE = (215, 135, 245, 175)


@pytest.fixture(scope="module")
def model():
    return handzoo.load("facetouch")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "clip.mp4"
    with VideoWriter(path, 10) as writer:
        for index in range(4):
            writer.write(Image.open(SAMPLE), index / 10)
    return path


def command(*arguments, status=0):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def is_covered(picture):
    """Boxes and labels may cross the cover, and compression disturbs it a little."""
    face = np.asarray(picture.convert("RGB").crop(FACE)).astype(int)
    return (abs(face - COLOUR).max(2) < 8).mean() > 0.7


def frames_of(folder):
    (movie,) = folder.rglob("*.annotated.mp4")
    return [Image.fromarray(frame.pixels.permute(1, 2, 0).numpy()) for frame in read_video(movie)]


def test_a_photo_is_drawn_covered_and_stays_clean(model):
    scene = model.predict(SAMPLE)
    assert box_ops.contains(scene.faces.boxes[0], box_ops.centres(torch.tensor(FACE)))
    assert scene.bodies.touch[0] == scene.faces.touch[0]
    assert is_covered(scene.draw()) and is_covered(scene.draw(SAMPLE))
    assert not is_covered(Image.fromarray(scene.image.permute(1, 2, 0).numpy()))


def test_a_picture_without_people(model):
    scene = model.predict(Image.new("RGB", (200, 20), "white"))
    assert scene.to_dict()["faces"] == scene.to_dict()["bodies"] == []
    assert not model.gradcam(scene).any()
    assert scene.draw().getcolors() == [(4000, (255, 255, 255))]


def test_a_touch_is_found_and_explained(model, shared):
    demo = shared / "data/videos/demo"
    assert model.predict(demo / "coco_537991_two_phones.jpg").faces.touch.max() < 0.5
    scene = model.predict(demo / "sign_eat.jpg")
    assert scene.faces.touch[0] > 0.5
    heat = model.gradcam(scene)
    peak = (heat == heat.max()).nonzero()[0].flip(0)
    assert box_ops.contains(box_ops.grow(scene.hands.boxes, 1.5), peak).any()


def test_a_callers_detector_and_the_fallback_per_person(model, monkeypatch):
    given = {
        "faces": [[20, 20, 60, 70]],
        "bodies": [[0, 10, 90, 400, 0.8], [400, 300, 500, 500, 1]],
    }
    monkeypatch.setattr(model, "people_detector", lambda pixels: given)
    scene = model.predict(SAMPLE)
    assert scene.faces.boxes.tolist() == given["faces"]
    assert scene.bodies.touch[0] == scene.faces.touch[0] != scene.bodies.touch[1]
    picture = scene.covered()
    assert is_covered(picture)
    assert picture.getpixel((40, 40)) == picture.getpixel((450, 320)) == COLOUR
    given["faces"] = [[60, 20, 20, 70]]
    with pytest.raises(ValueError, match="faces must be rows of x1"):
        model.predict(SAMPLE)


def test_the_loss_reaches_every_head(model):
    faces = [{"box": [205, 120, 260, 190], "touch": 1}]
    hands = [{"box": [240, 160, 280, 200], "on_face": 1}]
    labels = handzoo.Scene.from_dict({"width": 512, "height": 512, "faces": faces, "hands": hands})
    losses = model.loss([torch.rand(3, 512, 512)], [labels])
    wanted = [model.classifier.head[0].weight, model.face.locate.weight]
    assert all(slope.any() for slope in torch.autograd.grad(sum(losses.values()), wanted))


def test_the_command_covers_all_that_it_writes(clip, tmp_path):
    command("facetouch", SAMPLE, clip, "-o", tmp_path, "--gradcam", "--fps", 5, "--min-score", 1)
    (photo,) = tmp_path.rglob("*.annotated.jpg")
    assert [is_covered(each) for each in [Image.open(photo), *frames_of(tmp_path)]] == [True] * 3


def test_the_command_summarises_a_video(clip, tmp_path):
    command("facetouch", clip, "-o", tmp_path, "--no-draw")
    person = next(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert (person["person_id"], person["seconds_observed"]) == ("0", "0.300")
    assert len(list(tmp_path.rglob("*.timeline.png"))) == 1
    command("facetouch", clip, "-o", tmp_path, "--no-draw", "--start", 1e-9, "--keep", 1e-9)
    bout = next(csv.DictReader((tmp_path / "touches.csv").read_text().splitlines()))
    assert (bout["start_frame"], bout["end_frame"], bout["ending"]) == ("0", "3", "end of video")


def test_detect_and_track_can_cover_faces(clip, tmp_path):
    command("detect", SAMPLE, "-o", tmp_path / "detect", "--cover-faces")
    assert is_covered(Image.open(next(tmp_path.rglob("*.annotated.jpg"))))
    command("track", clip, "-o", tmp_path, "--cover-faces", "--fps", 5, "--model", "contact_rcnn")
    assert [is_covered(frame) for frame in frames_of(tmp_path)] == [True] * 2


def test_a_model_that_cannot_cover_is_refused(tmp_path):
    output = command("facetouch", SAMPLE, "-o", tmp_path, "--model", "contact_rcnn", status=1)
    assert "needs a facetouch model" in output


@pytest.mark.parametrize("regime", ["supervised", "contrastive"])
def test_training_on_folders(model, regime, tmp_path):
    data, out = tmp_path / "data", tmp_path / "model"
    for name, tint in (("touch", "red"), ("no_touch", "blue")):
        (data / name).mkdir(parents=True)
        ImageOps.colorize(Image.open(SAMPLE).convert("L"), "black", tint).save(
            data / name / "a.png"
        )
    command("train", "facetouch", data, "-o", out, "--encoder", "imagesig", "--regime", regime)
    trained = handzoo.load(out)
    assert (trained.config.encoder, trained.config.regime) == ("imagesig", regime)
    assert torch.equal(trained.face.locate.weight, model.face.locate.weight)
    command("evaluate", data, "--model", out, "-o", out)
    assert json.loads((out / "metrics.json").read_text())["touch_f1"] == 1
    assert (out / "roc.png").exists()


def test_an_empty_folder_is_named(tmp_path):
    (tmp_path / "touch").mkdir()
    assert "touch: holds no photos" in command(
        "train", "facetouch", tmp_path, "-o", tmp_path / "o", status=1
    )
