"""Every way to get handzoo, each used from outside the checkout; and the release command."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import handzoo
from handzoo.weights import Checkpoint
from handzoo.zoo import ZOO

ROOT = Path(__file__).resolve().parents[2]
NO_COMPILER = {"CXX": "no-such-c++", "HANDZOO_STRICT": "0"}
PACKAGED = [name for name, entry in ZOO.items() if isinstance(entry.weights, Path)]


def run(*command, cwd, status=0, **changes):
    """No nvcc is in reach of any of these commands."""
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(f for f in folders if not shutil.which("nvcc", path=f))
    plain = {"PATH": path, "CUDA_HOME": "", "HANDZOO_CUDA": "", "PYTHONPATH": ""}
    environment = os.environ | plain | {"TORCH_EXTENSIONS_DIR": str(Path(cwd, ".kernels"))}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment | changes, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def copy_checkout(folder):
    leftovers = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "runs", "tests")
    checkout = shutil.copytree(ROOT, folder / "checkout", ignore=leftovers)
    shutil.copy(ROOT / "csrc/.clang-format", checkout / "csrc")
    return checkout


def install_and_detect(requirement, folder, *options, **changes):
    """Return what was printed, after checking that the installed copy found the sample's hand."""
    site = folder / "site"
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"
    run(*pip, "--no-cache-dir", "--target", site, requirement, cwd=folder, **NO_COMPILER)
    changes["PYTHONPATH"] = str(site)
    printed = run(site / "bin/handzoo", "detect", *options, cwd=folder, **changes)
    (scene,) = handzoo.read_records(folder / "runs")
    assert Path(scene.source).is_relative_to(site)
    return scene, printed


@pytest.fixture(scope="module")
def dist(tmp_path_factory, require):
    require(shutil.which("c++"), "a C++ compiler")
    checkout = copy_checkout(tmp_path_factory.mktemp("release"))
    run(sys.executable, "tools/release.py", cwd=checkout, HANDZOO_STRICT="1")
    return checkout / "dist"


def test_the_wheel_runs_natively_with_no_compiler(dist, tmp_path):
    (wheel,) = dist.glob("*-abi3-*.whl")
    assert "handzoo/ops/native/csrc/cuda/product.cuh" in zipfile.ZipFile(wheel).namelist()
    scene, printed = install_and_detect(wheel, tmp_path, CXX="no-such-c++", HANDZOO_STRICT="1")
    assert len(scene.hands) and "Warning" not in printed


def test_the_sdist_installs_with_no_compiler(dist, tmp_path):
    scene, printed = install_and_detect(next(dist.glob("*.tar.gz")), tmp_path, **NO_COMPILER)
    assert len(scene.hands) and "no-such-c++" in printed


def test_a_git_url_installs(tmp_path, require):
    require(shutil.which("git"), "git")
    checkout = copy_checkout(tmp_path)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step, cwd=checkout)
    scene, _ = install_and_detect(f"git+{checkout.as_uri()}", tmp_path, **NO_COMPILER)
    assert len(scene.hands)


def test_a_torch_hub_checkout_has_the_models_and_the_commands(tmp_path):
    checkout = copy_checkout(tmp_path)
    script = (
        f"import torch; torch.hub.load({str(checkout)!r}, 'contact_rcnn_lite', source='local');"
        "from handzoo.cli import app; app(['detect'])"
    )
    run(sys.executable, "-c", script, cwd=tmp_path, **NO_COMPILER)
    (scene,) = handzoo.read_records(tmp_path / "runs")
    assert len(scene.hands) and Path(scene.source).is_relative_to(checkout)


@pytest.fixture
def publish(hub, tmp_path):
    checkout = copy_checkout(tmp_path)
    on_hub = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}

    def release(status=0):
        command = sys.executable, "tools/release.py", "--org", "lab"
        cache = str(tmp_path / "maintainer")
        return run(
            *command, cwd=checkout, status=status, HF_HUB_CACHE=cache, **on_hub, **NO_COMPILER
        )

    return checkout, release, on_hub


@pytest.mark.skipif(not PACKAGED, reason="every model is already published")
def test_a_release_gets_its_weights_from_the_hub(hub, publish, tmp_path):
    checkout, release, on_hub = publish
    release()
    assert not hub.created.get("private") and hub.created.get("visibility") != "private"
    records = json.loads((checkout / "handzoo/pretrained/published.json").read_bytes())
    for name in PACKAGED:
        assert records[name]["revision"] == hub.heads[f"lab/{name}"]
        card = (ROOT / f"handzoo/pretrained/{name}.md").read_bytes()
        assert hub.files(f"lab/{name}")["README.md"] == card
    (wheel,) = checkout.glob("dist/*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "safetensors" in name]

    cache = str(tmp_path / "user")
    options = "--model", "contact_rcnn_lite"
    install_and_detect(wheel, tmp_path, *options, HF_HUB_CACHE=cache, **on_hub, **NO_COMPILER)
    settings = json.loads((tmp_path / "runs/sample/run.json").read_bytes())
    assert settings["weights_sha256"] == handzoo.load("contact_rcnn_lite").weights_hash()
    # A model that shares another's file in the package must be whole on the Hub.
    (tmp_path / "whole").write_bytes(hub.files("lab/intertracker")["model.safetensors"])
    whole = Checkpoint.read(tmp_path / "whole").tensors
    assert {key.split(".")[0] for key in whole} == {"detector", "interaction", "tracking"}


@pytest.mark.skipif(not PACKAGED, reason="every model is already published")
def test_a_refused_upload_leaves_the_checkout_as_it_was(hub, publish):
    checkout, release, _ = publish
    before = {path: path.read_bytes() for path in checkout.glob("handzoo/pretrained/*")}
    hub.refused = f"lab/{PACKAGED[-1]}"
    assert "lack the rights" in release(status=1)
    assert before == {path: path.read_bytes() for path in checkout.glob("handzoo/pretrained/*")}
