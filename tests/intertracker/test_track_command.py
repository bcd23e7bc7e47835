import csv
import json
import shutil
from dataclasses import astuple
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

import handzoo
from handzoo.cli import app
from handzoo.cli.track import KEEP, MAX_GAP, MIN_DURATION, START
from handzoo.media.video import read_video
from handzoo.media.video_writer import VideoWriter
from handzoo.video import BoutRules
from handzoo.zoo import ZOO, Entry


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """In clips/a.mp4, at 10 frames a second, the hand touches the object in frames 4 to 11."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(ZOO, "painted", Entry("painted:Painted"))
    monkeypatch.chdir(tmp_path)
    handzoo.load("painted", weights=None).save_pretrained("model")
    Path("clips").mkdir()
    with VideoWriter(Path("clips/a.mp4"), 10) as writer:
        for index in range(20):
            picture = Image.new("RGB", (96, 48))
            x = 32 if 4 <= index <= 11 else 20
            picture.paste("red", (x, 8, x + 24, 32))
            picture.paste("blue", (56, 8, 80, 32))
            writer.write(picture, index / 10)


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def track(*arguments):
    return invoke("track", "clips", "--model", "model", "-o", "out", *arguments)


def events(folder="out"):
    with open(f"{folder}/events.csv", newline="") as file:
        keys = ("video", "hand_id", "state", "object_id", "start_time", "end_frame", "ending")
        return [tuple(row[key] for key in keys) for row in csv.DictReader(file)]


HELD = (str(Path("clips/a.mp4")), "0", "object", "0", "0.400", "11", "release")


@pytest.mark.parametrize("batch", ["1", "7"])
def test_every_output_is_written(batch):
    assert track("--batch", batch).exit_code == 0
    assert events() == [HELD]
    records = list(handzoo.read_records("out"))
    assert [scene.hands.ids.tolist() for scene in records] == [[0]] * 20
    assert [scene.objects.ids.tolist() for scene in records] == [[]] * 4 + [[0]] * 8 + [[]] * 8
    times = [frame.time for frame in read_video("out/clips/a.mp4.annotated.mp4")]
    assert times == pytest.approx([index / 10 for index in range(20)])
    assert Image.open("out/clips/a.mp4.timeline.png").width == 1200
    assert len(json.loads(Path("out/run.json").read_text())["weights_sha256"]) == 64


def test_subsampling_keeps_the_sources_frames_and_times():
    track("--fps", "5", "--no-draw")
    assert events() == [(*HELD[:5], "10", "release")]


def test_events_are_recomputed_without_the_model_or_the_video():
    track("--no-draw")
    Path("clips/a.mp4").unlink()
    shutil.rmtree("model")
    assert invoke("events", "out", "-o", "same").exit_code == 0
    assert Path("same/events.csv").read_bytes() == Path("out/events.csv").read_bytes()
    assert Path("same/clips/a.mp4.timeline.png").exists()
    invoke("events", "out/clips/a.mp4.jsonl", "-o", "long", "--min-duration", "1")
    assert events("long") == []


def test_new_rules_do_not_run_the_model_again():
    track("--no-draw")
    assert "Already done" in track("--no-draw", "--min-duration", "1").output
    assert events() == [] and json.loads(Path("out/events.json").read_text())["min_duration"] == 1


def test_a_corrupt_video_is_named_and_a_later_run_adds_to_the_events():
    Path("clips/0.mp4").write_bytes(b"not a video")
    result = track("--no-draw")
    assert result.exit_code == 1 and "0.mp4" in result.output and events() == [HELD]
    Path("clips/0.mp4").write_bytes(Path("clips/a.mp4").read_bytes())
    assert track("--no-draw").exit_code == 0
    assert events() == [(str(Path("clips/0.mp4")), *HELD[1:]), HELD]


def test_bad_rules_and_records_are_explained():
    assert "keep <= start" in track("--keep", "0.9").output
    assert "no records" in invoke("events", "clips").output
    Path("photo.jsonl").write_text('{"source": "a.jpg", "width": 4, "height": 4, "hands": []}')
    assert "a.jpg has no frame and time" in invoke("events", "photo.jsonl").output


def test_the_commands_defaults_are_the_librarys():
    assert astuple(BoutRules()) == (START, KEEP, MIN_DURATION, MAX_GAP)
