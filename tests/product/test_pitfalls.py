"""What users of similar tools trip over, where no other file tests it."""

import json
import re
import weakref
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import handzoo
from handzoo import boxes as box_ops
from handzoo.cli import app
from handzoo.cli.detect import SAMPLE
from handzoo.media.photos import read_photo

GLOVE = torch.tensor([210.0, 228])


def test_no_dependency_is_pinned_or_abandoned():
    project = Path(__file__).parents[2] / "pyproject.toml"
    listed = re.search(r"^dependencies = \[(.*?)\]", project.read_text(), re.S | re.M)[1]
    assert "torch>=" in listed
    assert not re.search(r"==|<|~=|opencv|signatory|detectron", listed)


def test_a_gloved_hand_is_found_once_without_a_gpu():
    hands = handzoo.load("contact_rcnn", device="cpu").predict(SAMPLE).hands
    assert box_ops.contains(hands.boxes, GLOVE).sum() == 1


@pytest.mark.parametrize("name", ["contact_rcnn", "contact_rcnn_lite"])
def test_no_two_hands_lie_in_one_place(name, shared):
    model = handzoo.load(name, min_score=0.1)
    for photo in ("coco_177015_laptop.jpg", "coco_343706_phone_case.jpg"):
        boxes = model.predict(shared / "data/videos/demo" / photo).hands.boxes
        assert len(boxes) > 1
        assert box_ops.iou(boxes[:, None], boxes).triu(1).max() < 0.7


def test_a_runs_settings_reproduce_its_records(tmp_path):
    options = ["--side", "364", "--min-score", "0.05", "--no-draw", "-o", str(tmp_path)]
    assert CliRunner().invoke(app, ["detect", *options]).exit_code == 0
    settings = json.loads((tmp_path / "run.json").read_bytes())
    assert (settings["config"]["side"], settings["photo_side"]) == (364, 1920)
    again = handzoo.load(settings["model"], precision=settings["precision"], **settings["config"])
    (saved,) = handzoo.read_records(tmp_path)
    assert len(saved.hands)
    boxes = again.predict(read_photo(SAMPLE)).hands.boxes
    torch.testing.assert_close(saved.hands.boxes, boxes, atol=0.06, rtol=0)


def test_a_long_video_holds_only_a_few_frames(write_clip, tmp_path):
    clip = write_clip(tmp_path / "long.mp4", [n / 10 for n in range(60)])
    pictures, most = [], 0
    for scene in handzoo.load("contact_rcnn_lite", side=112, cover_faces=True).stream(clip):
        pictures.append(weakref.ref(scene.image))
        most = max(most, sum(picture() is not None for picture in pictures))
    assert len(pictures) == 60 and most < 5
