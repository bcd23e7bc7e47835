import os
import runpy
import subprocess
import sys
from pathlib import Path
from threading import Thread

import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from typer.testing import CliRunner

import handzoo
from handzoo.cli import app
from handzoo.media.video_writer import VideoWriter
from handzoo.zoo import ZOO, Entry

HERE = Path(__file__).parent


@pytest.fixture
def model(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setitem(ZOO, "red_square", Entry("red_square:RedSquare"))
    torch.manual_seed(0)
    return handzoo.load("red_square", weights=None)


@pytest.fixture
def picture():
    def make(box=(16, 8, 32, 24), size=(64, 48)):
        image = Image.new("RGB", size, "gray")
        image.paste("red", box)
        return image

    return make


@pytest.fixture
def write_clip(picture):
    """The square moves two pixels to the right in each frame."""

    def write(path, times=tuple(n / 10 for n in range(12))):
        with VideoWriter(path, 10) as writer:
            for n, time in enumerate(times):
                writer.write(picture((2 * n % 48, 8, 2 * n % 48 + 16, 24)), time)
        return path

    return write


@pytest.fixture
def project(tmp_path, monkeypatch, model, picture):
    """The working folder, with a saved model and photos/a.png, b.png and c.png."""
    folder = tmp_path / "project"
    model.save_pretrained(folder / "model")
    (folder / "photos").mkdir()
    for n, name in enumerate("abc"):
        picture((8 * n, 8, 8 * n + 16, 24)).save(folder / "photos" / f"{name}.png")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def detect(project):
    def invoke(*arguments):
        command = ["detect", "--model", "model", "-o", "out", *map(str, arguments)]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    return invoke


@pytest.fixture
def python():
    """Run a new interpreter that imports this checkout."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(HERE.parents[1])} | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with runpy.run_path(str(HERE / "stand_in_hub.py"))["StandInHub"]() as server:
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
