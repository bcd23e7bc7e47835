"""The real Hub client against a stand-in server on loopback."""

import hashlib

import pytest
from huggingface_hub import constants

import handzoo
from handzoo.weights import HubFile, WeightsError


def test_a_pushed_model_loads_by_repo_id_and_revision(hub, model):
    first_hash, first_commit = model.weights_hash(), model.push_to_hub("me/hands")
    assert hub.created.get("private") or hub.created["visibility"] == "private"
    assert b"library_name: handzoo" in hub.files("me/hands")["README.md"]

    hub.files("me/hands")["README.md"] = b"The owner's own card"
    model.contact.bias.data += 1
    model.push_to_hub("me/hands")
    assert hub.files("me/hands")["README.md"] == b"The owner's own card"
    assert handzoo.load("me/hands").weights_hash() == model.weights_hash() != first_hash
    assert handzoo.load("me/hands", revision=first_commit).weights_hash() == first_hash


def test_an_unknown_repo_is_named(hub):
    with pytest.raises(WeightsError, match="me/typo is not a zoo name"):
        handzoo.load("me/typo")


def test_offline_works_only_with_a_warm_cache(hub, model, monkeypatch):
    model.push_to_hub("me/hands")
    handzoo.load("me/hands")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert handzoo.load("me/hands").weights_hash() == model.weights_hash()
    with pytest.raises(WeightsError, match=r"dinov2-small.*not in the Hugging Face cache"):
        handzoo.load("contact_rcnn", weights=None)


def test_a_pinned_file_is_fetched_once_and_checked_every_time(hub, model):
    commit = model.push_to_hub("me/hands")
    checksum = hashlib.sha256(hub.files("me/hands")["model.safetensors"]).hexdigest()
    pinned = HubFile("me/hands", commit, checksum)
    assert pinned.cached() is None
    path, requests = pinned.fetch(), hub.requests
    assert pinned.fetch() == pinned.cached() == path and hub.requests == requests

    path.resolve().write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(WeightsError, match="corrupt"):
        pinned.fetch()
    path.resolve().unlink()
    assert pinned.fetch() == path
