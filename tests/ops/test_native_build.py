import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from handzoo import ops
from handzoo.ops import native
from handzoo.ops.native import builder

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def nothing_built(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "_libraries", {})
    monkeypatch.setattr(builder, "PACKAGED", tmp_path)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "a $pecial cache"))
    monkeypatch.delenv("HANDZOO_STRICT", raising=False)


@pytest.fixture
def tiny_sources(nothing_built, monkeypatch, tmp_path, require):
    require(shutil.which("c++"), "a C++ compiler")
    sources = tmp_path / "it's $ource"
    sources.mkdir()
    (sources / "bindings.cpp").write_text("int answer = 1;")
    monkeypatch.setattr(builder, "SOURCES", sources)
    return sources / "bindings.cpp"


def correlate():
    return ops.depthwise_xcorr(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 3, 3)).item()


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-c++", "not found"), ("false", "failed")])
def test_without_a_compiler_the_reference_warns_once(nothing_built, monkeypatch, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        assert [correlate(), correlate()] == [9, 9]
    assert len(caught) == 1
    status = ops.native_status()
    assert status.library is None and cause in status.problem


def test_a_library_that_builds_and_cannot_load_is_named(tiny_sources):
    tiny_sources.write_text("extern int absent; int answer = absent;")
    with pytest.warns(RuntimeWarning, match="absent"):
        assert correlate() == 9


def test_strict_mode_forbids_the_reference(nothing_built, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-c++")
    monkeypatch.setenv("HANDZOO_STRICT", "1")
    with pytest.raises(RuntimeError, match="no-such-c"):
        correlate()


def test_a_cache_that_cannot_be_written_is_named(nothing_built, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", __file__)
    with pytest.warns(RuntimeWarning, match="unavailable"):
        assert correlate() == 9


def test_rival_builds_make_one_library_and_an_edit_makes_another(tiny_sources):
    with ThreadPoolExecutor(3) as pool:
        (library,) = set(pool.map(builder.find_or_build, [builder.GENERIC] * 3))
    built = library.stat().st_mtime_ns
    assert builder.find_or_build(builder.GENERIC).stat().st_mtime_ns == built
    tiny_sources.write_text("int answer = 2;")
    assert builder.find_or_build(builder.GENERIC) != library


def test_a_killed_build_does_not_block_the_next(tiny_sources):
    script = (
        "import builder, os, pathlib, subprocess, sys;"
        "builder.SOURCES = pathlib.Path(sys.argv[1]);"
        "subprocess.run = lambda *args, **options: os.kill(os.getpid(), 9);"
        "builder.find_or_build(builder.GENERIC)"
    )
    folder = Path(builder.__file__).parent
    killed = subprocess.run([sys.executable, "-c", script, tiny_sources.parent], cwd=folder)
    assert killed.returncode == -9
    assert builder.find_or_build(builder.GENERIC).is_file()


def test_cuda_compiles_and_links(tmp_path, require):
    require(shutil.which("nvcc") and torch.version.cuda, "nvcc and a CUDA build of torch")
    library = builder.build(builder.CUDA, tmp_path)
    for architecture in (75, 80, 90):
        assert f"sm_{architecture}".encode() in library.read_bytes()
    # Loading resolves every symbol, and needs no GPU.
    load = "import sys, torch; torch.ops.load_library(sys.argv[1])"
    subprocess.run([sys.executable, "-c", load, library], check=True)
