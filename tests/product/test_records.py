import json
import re

import pytest
import torch

from handzoo import Scene, read_labels, read_records
from handzoo.records import RecordError
from handzoo.scene import Hands

RECORD = {
    "source": "café.mp4",
    "frame": 0,
    "time": 0.0,
    "width": 640,
    "height": 480,
    "group": "kitchen",
    "hands": [
        {
            "id": 2,
            "box": [1, 2, 3, 4],
            "score": 0.98,
            "side": "left",
            "object": 0,
            "contact": {"none": 0.02, "self": None, "person": 0, "object": 0.95},
        },
        dict.fromkeys(["id", "score", "side", "object", "contact"]) | {"box": [5, 6, 7.25, 8]},
    ],
    "objects": [{"box": [1, 2, 3, 4]}],
    "faces": [],
    "ignore": [[0, 0, 9, 9]],
}


def test_a_record_survives_the_round_trip():
    assert Scene.from_dict(RECORD).to_dict() == RECORD


def test_null_absent_and_empty_are_distinct():
    scene = Scene.from_dict(RECORD)
    assert scene.hands.object.tolist() == [0, -1]
    assert scene.hands.right[0] == 0 and scene.hands.right[1].isnan()
    assert scene.hands.contact.isnan().tolist() == [[False, True, False, False], [True] * 4]
    assert scene.hands.portable is None and scene.bodies is None
    assert scene.faces.boxes.shape == (0, 4) and scene.faces.touch.shape == (0,)
    assert scene.extra == {"group": "kitchen"}


def test_masks_keep_their_bits():
    masks = torch.rand(2, 28, 28, generator=torch.Generator().manual_seed(0))
    masks[1] = torch.nan
    back = Scene.from_dict(Scene(9, 9, Hands(torch.ones(2, 4), masks=masks)).to_dict()).hands.masks
    assert torch.equal(back[0].bool(), masks[0] >= 0.5) and back[1].isnan().all()


def test_the_training_labels_survive_the_round_trip(shared):
    path = shared / "data/photos/val.jsonl"
    expected = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert [scene.to_dict() for scene in read_records(path)] == expected


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"box": [10, 10, 5, 20]}, "hands[0].box"),
        ({"box": [1, 2, 3]}, "hands[0].box"),
        ({"box": [1, 2, 3, float("nan")]}, "hands[0].box"),
        ({"side": "L"}, "hands[0].side"),
        ({"score": 98}, "hands[0].score"),
        ({"contact": {"objects": 1}}, "hands[0].contact"),
        ({"contact": "object"}, "hands[0].contact"),
        ({"object": 1}, "hands[0].object"),
        ({"id": 1.5}, "hands[0].id"),
        ({"mask": "AAAA"}, "hands[0].mask"),
    ],
)
def test_errors_name_file_line_and_field(tmp_path, change, field):
    bad = RECORD | {"hands": [RECORD["hands"][0] | change]}
    (tmp_path / "labels.jsonl").write_text(f"{json.dumps(RECORD)}\n\n{json.dumps(bad)}\n")
    with pytest.raises(RecordError, match=re.escape(f"labels.jsonl, line 3: {field}")):
        list(read_records(tmp_path / "labels.jsonl"))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    line = json.dumps(RECORD, ensure_ascii=False)
    (tmp_path / "a.jsonl").write_bytes(f"{line}\r\n\r\n{line}".encode("utf-8-sig"))
    assert [scene.to_dict() for scene in read_records(tmp_path)] == [RECORD, RECORD]


def test_labels_find_their_files_beside_them_or_name_the_missing_one(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(RECORD))
    with pytest.raises(RecordError, match=r"line 1: source: there is no file .*café"):
        list(read_labels(tmp_path / "a.jsonl"))
    (tmp_path / "café.mp4").touch()
    assert [scene.source for scene in read_labels(tmp_path)] == [str(tmp_path / "café.mp4")]
