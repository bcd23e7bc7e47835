import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import handzoo
from handzoo import zoo
from handzoo.weights import FILE_NAME, Checkpoint, WeightsError

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def saved(model, tmp_path):
    model.save_pretrained(tmp_path / "saved")
    return tmp_path / "saved" / FILE_NAME


def test_a_saved_model_comes_back_exactly(model, tmp_path, picture):
    model.min_score = 0.25
    model.save_pretrained(tmp_path)
    for back in (handzoo.load(tmp_path), handzoo.load("red_square", weights=str(tmp_path))):
        assert back.config == model.config and not back.training
        assert back.weights_hash() == model.weights_hash()
        contacts = [each.predict(picture()).hands.contact for each in (model, back)]
        assert torch.equal(*contacts)
    assert handzoo.load(tmp_path, min_score=0.7).min_score == 0.7


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-5],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"contact.bias", b"contact.bios"),
        lambda data: data.replace(b"0.5", b"0.6"),
        lambda data: b"",
    ],
)
def test_a_corrupt_file_is_named(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(WeightsError, match=f"{FILE_NAME} is corrupt"):
        handzoo.load(saved.parent)


def test_a_wrong_key_or_shape_is_named(saved):
    tensors = {"contact.weight": torch.zeros(2, 2), "other": torch.zeros(4)}
    replace(Checkpoint.read(saved), tensors=tensors).write(saved)
    faults = "missing keys contact.bias; unexpected keys other; wrong shapes contact.weight"
    with pytest.raises(WeightsError, match=faults):
        handzoo.load(saved.parent)


def test_foreign_and_newer_files_are_refused(saved):
    saved.write_bytes(saved.read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(WeightsError, match="format version 2"):
        handzoo.load(saved)
    save_file({"a": torch.zeros(1)}, saved)
    with pytest.raises(WeightsError, match="not saved by handzoo"):
        handzoo.load(saved)


def test_nothing_falls_back_to_random_weights(saved):
    with pytest.raises(WeightsError, match="weights="):
        handzoo.load("red_square")
    with pytest.raises(WeightsError, match="not a zoo name"):
        handzoo.load("contact-rcnn")
    with pytest.raises(WeightsError, match="holds red_square, not contact_rcnn"):
        handzoo.load("contact_rcnn", weights=saved)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"min_scor": 0.1}, "no option min_scor"),
        ({"min_score": 50}, "from 0 to 1"),
        ({"device": "cuda:99"}, "not available"),
        ({"precision": "int3"}, "precision must be"),
    ],
)
def test_a_bad_option_is_named(saved, option, message):
    with pytest.raises(ValueError, match=message):
        handzoo.load(saved, **option)


def test_packaged_weights_share_another_entrys_file(model, tmp_path, monkeypatch):
    class Pair(type(model)):
        name = "pair"

        def __init__(self, config=None):
            super().__init__(config)
            self.inner = type(model)()

    monkeypatch.setattr("red_square.Pair", Pair, raising=False)
    monkeypatch.setattr(zoo, "PRETRAINED", tmp_path)
    monkeypatch.setitem(
        zoo.ZOO, "red_square", zoo.Entry("red_square:RedSquare", zoo.write_packaged(model))
    )
    entry = zoo.Entry("red_square:Pair", tmp_path / "pair.safetensors", {"inner.": "red_square"})
    monkeypatch.setitem(zoo.ZOO, "pair", entry)
    pair = Pair()
    pair.inner = handzoo.load("red_square")
    on_disk = Checkpoint.read(zoo.write_packaged(pair)).tensors
    assert {key: value.dtype for key, value in on_disk.items()} == dict.fromkeys(
        ["contact.weight", "contact.bias"], torch.float16
    )

    loaded = handzoo.load("pair")
    assert torch.equal(loaded.inner.contact.weight, model.contact.weight.half().float())
    loaded.save_pretrained(tmp_path / "whole")
    (tmp_path / "red_square.safetensors").unlink()
    assert handzoo.load(tmp_path / "whole").weights_hash() == loaded.weights_hash()


def test_the_trunk_is_pretrained_and_never_saved(tmp_path):
    first = handzoo.load("contact_rcnn", weights=None)
    first.save_pretrained(tmp_path)
    assert not [key for key in Checkpoint.read(tmp_path / FILE_NAME).tensors if "trunk." in key]
    second = handzoo.load(tmp_path, precision="bfloat16")
    assert second.weights_hash() == first.weights_hash()
    assert torch.equal(second.trunk.positions, first.trunk.positions.bfloat16())


def test_torch_hub_finds_hands_from_a_checkout(shared, python, tmp_path, monkeypatch):
    photo = shared / "data/videos/demo/coco_537991_two_phones.jpg"
    monkeypatch.chdir(tmp_path)
    script = f"""
import sys, torch
model = torch.hub.load({str(CHECKOUT)!r}, "contact_rcnn", source="local")
print(sys.modules["handzoo"].__path__[0], len(model.predict({str(photo)!r}).hands))
"""
    done = python("-c", script, PYTHONPATH="")
    assert done.stdout.split() == [str(CHECKOUT / "handzoo"), "2"], done.stderr


def test_every_zoo_name_is_a_hub_entry_point():
    names = runpy.run_path(str(CHECKOUT / "hubconf.py"))
    assert {n for n, value in names.items() if callable(value) and n[0] != "_"} == set(zoo.ZOO)
