"""The real Hub client against a stand-in server on loopback."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

import handzoo
from handzoo.weights import HubFile, WeightsError


class StandInHub(BaseHTTPRequestHandler):
    """Holds the one repository me/hands, as a list of commits."""

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        reply = {}
        if self.path == "/api/repos/create":
            hub.created = json.loads(body)
            reply = {"url": f"{hub.url}/me/hands"}
        elif "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            reply = {"files": [file | plain for file in json.loads(body)["files"]]}
        elif "/commit/" in self.path:
            files = dict(hub.commits.get(hub.head, {}))
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            hub.head = hashlib.sha1(body).hexdigest()
            hub.commits[hub.head] = files
            reply = {"commitOid": hub.head, "commitUrl": f"{hub.url}/me/hands/commit/{hub.head}"}
        self.answer(200, json.dumps(reply).encode())

    def do_GET(self):
        revision, _, name = self.path.removeprefix("/me/hands/resolve/").partition("/")
        commit = self.server.head if revision == "main" else revision
        if (data := self.server.commits.get(commit, {}).get(name)) is None:
            code = "EntryNotFound" if self.path.startswith("/me/hands/") else "RepoNotFound"
            self.answer(404, b"", {"X-Error-Code": code})
        else:
            self.answer(
                200, data, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
            )

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        self.server.requests += 1
        self.send_response(status)
        for key, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.commits, server.head, server.requests = {}, None, 0
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "stand-in")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_pushed_model_loads_by_repo_id_and_revision(hub, model):
    first_hash, first_commit = model.weights_hash(), model.push_to_hub("me/hands")
    assert hub.created.get("private") or hub.created["visibility"] == "private"
    assert b"library_name: handzoo" in hub.commits[hub.head]["README.md"]

    hub.commits[hub.head]["README.md"] = b"The owner's own card"
    model.contact.bias.data += 1
    model.push_to_hub("me/hands")
    assert hub.commits[hub.head]["README.md"] == b"The owner's own card"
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
    checksum = hashlib.sha256(hub.commits[commit]["model.safetensors"]).hexdigest()
    pinned = HubFile("me/hands", commit, checksum)
    assert pinned.cached() is None
    path, requests = pinned.fetch(), hub.requests
    assert pinned.fetch() == pinned.cached() == path and hub.requests == requests

    path.resolve().write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(WeightsError, match="corrupt"):
        pinned.fetch()
    path.resolve().unlink()
    assert pinned.fetch() == path
