"""What `handzoo import` refuses. test_parity.py covers what it accepts."""

import json
import pickle
from pathlib import Path

import pytest
import torch

import handzoo
from handzoo.weights import WeightsError


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def refusal(command, tmp_path):
    def refuse(content):
        path = tmp_path / "file.pth"
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        printed = command("import", path, "-o", tmp_path / "out", status=1)
        assert "file.pth" in printed
        assert not (tmp_path / "out").exists()
        return printed

    return refuse


def test_pickled_code_never_runs(refusal, tmp_path):
    content = {"model": {"extension_layer.x": Touches(tmp_path / "ran")}}
    assert "never run" in refusal(content)
    assert "never run" in refusal(pickle.dumps(content, protocol=2))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a PyTorch"),
        (b"<html>Quota exceeded</html>", "not a PyTorch"),
        (b"PK\x03\x04 and no more", "not a PyTorch"),
        ([1, 2], "neither a ContactHands nor a 100DOH checkpoint"),
        ({"conv1.weight": torch.zeros(1)}, "found conv1.weight"),
        ({"model": {}, "pooling_mode": "crop"}, "pooling_mode 'crop'"),
    ],
)
def test_other_files_are_refused(refusal, content, message):
    assert message in refusal(content)


def test_every_fault_is_named_by_the_authors_key(refusal, shared):
    keys = json.loads((shared / "parity" / "doh_keys.json").read_text())
    state = {key: torch.zeros(()).expand(spec["shape"]) for key, spec in keys.items()}
    del state["RCNN_base.6.22.conv3.weight"]
    state["RCNN_top.1.weight"] = torch.zeros(1)
    state["RCNN_bbox_pred.bias"] = torch.zeros(4)
    state["RCNN_cls_score.bias"] = torch.full((3,), torch.nan)
    assert refusal({f"module.{key}": value for key, value in state.items()}).endswith(
        "missing: RCNN_base.6.22.conv3.weight; unexpected: RCNN_top.1.weight; "
        "wrong shape: RCNN_bbox_pred.bias is (4,), not (12,); not finite: RCNN_cls_score.bias\n"
    )


@pytest.mark.parametrize("name", ["contact_rcnn_r101", "intertracker_r101", "doh_detector"])
def test_a_paper_configuration_needs_weights(name):
    with pytest.raises(WeightsError, match="weights="):
        handzoo.load(name)
