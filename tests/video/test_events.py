import csv
import json

import pytest
import torch

from handzoo.scene import Hands, Regions, Scene
from handzoo.video import EVENT_COLUMNS, Bar, BoutRules, draw_timeline, find_contacts, write_csv

BOX = torch.tensor([[0.0, 0, 10, 10]])
FRAMES = {  # The probability of object contact, and the object's id.
    ".": (0.1, None),
    "~": (0.5, 7),
    "?": (0.9, None),
    "A": (0.9, 7),
    "B": (0.9, 8),
}


def video(script, fps=10, source="clip.mp4"):
    """One hand, a character a frame; a space is a frame without it."""
    for index, code in enumerate(script):
        scene = Scene(20, 20, source=source, frame=index, time=index / fps)
        if code != " ":
            score, held = FRAMES[code]
            scene.hands = Hands(
                BOX,
                ids=torch.tensor([3]),
                contact=torch.tensor([[1 - score, 0, 0, score]]),
                right=torch.tensor([0.2 if index else 0.9]),
                portable=torch.tensor([0.75]),
                object=torch.tensor([-1 if held is None else 0]),
            )
            scene.objects = Regions() if held is None else Regions(BOX, ids=torch.tensor([held]))
        yield scene


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("..AAAA.......", [(7, 2, 5, "release")]),
        ("..AAAA       ", [(7, 2, 5, "hand lost")]),
        ("..AAAA", [(7, 2, 5, "end of video")]),
        ("AAAABBBBBBB", [(7, 0, 3, "switch"), (8, 4, 10, "end of video")]),
        ("~~~~~~AA~~~~..", [(7, 6, 11, "release")]),
        ("..AA.......", []),
        ("A..A..A..A", []),
        ("AAAA.. B.AAAA", [(7, 0, 12, "end of video")]),
        ("AAAA......AAAA", [(7, 0, 3, "release"), (7, 10, 13, "end of video")]),
        ("??AA????????AA", [(7, 0, 13, "end of video")]),
        ("A..AAAA..A       ", [(7, 3, 6, "release")]),
        ("????", [(None, 0, 3, "end of video")]),
        ("", []),
    ],
)
def test_events(script, expected):
    keys = ("object_id", "start_frame", "end_frame", "ending")
    rows = find_contacts(video(script)).rows()
    assert [tuple(row[key] for key in keys) for row in rows] == expected


def test_frames_further_apart_than_the_gap_still_join():
    (event,) = find_contacts(video("AAA.", fps=0.5)).events
    assert (event.start_time, event.end_time) == (0, 4)


def test_saved_records_give_the_same_events():
    scenes = list(video("..AAAA~~BBBB  ??"))
    saved = [Scene.from_dict(json.loads(json.dumps(scene.to_dict()))) for scene in scenes]
    assert find_contacts(saved) == find_contacts(scenes)


def test_frames_out_of_order_are_refused():
    with pytest.raises(ValueError, match="frame 0 comes after frame 1"):
        find_contacts([*video("AA"), *video("AA")])


@pytest.mark.parametrize("rules", [{"keep": 0.9}, {"max_gap": -1}, {"min_duration": float("nan")}])
def test_bad_rules_are_refused(rules):
    with pytest.raises(ValueError, match=next(iter(rules))):
        BoutRules(**rules)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1.mp4", "'=1+1.mp4"), ("\t@a", "'\t@a"), ('é, "b"\n.mp4', 'é, "b"\n.mp4')],
)
def test_csv_keeps_names_as_text(tmp_path, name, cell):
    path = tmp_path / "events.csv"
    write_csv(path, EVENT_COLUMNS, find_contacts(video(".AAAA", source=name)).rows())
    with path.open(newline="", encoding="utf-8") as file:
        _, row = csv.reader(file)
    numbers = ["7", "0.750", "0.100", "0.400", "1", "4", "0.900"]
    assert row == [cell, "3", "left", "object", *numbers, "end of video"]


def test_timeline_puts_a_bar_at_its_time():
    picture = find_contacts(video("." * 10 + "A" * 11)).timeline()
    assert picture.getpixel((1000, 52)) == (0x00, 0x72, 0xB2)
    assert picture.getpixel((400, 52)) == (255, 255, 255)


def test_timeline_stays_small_with_many_rows():
    bars = [Bar(f"hand {n}", 100 * n, 100 * n + 50) for n in range(1000)]
    assert draw_timeline("long", 100_000, bars).height < 1300
