"""Runs the kernels' own source outside torch, under sanitizers, through the real operators.

The CUDA kernels run on CPU threads, by way of csrc/testing/cuda_shim.h.
"""

import os
import platform
import shutil
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from handzoo.ops import native
from handzoo.ops.native import builder

TESTING = builder.SOURCES / "testing"
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int64]  # as in csrc/kernels.h
ADDRESS, THREAD = "-fsanitize=address", "-fsanitize=thread"
SHIM = ["-include", TESTING / "cuda_shim.h", "-x", "c++"]
# Each is a compiler, its flags, the kernels, and what runs the program.
BUILDS = {
    "cuda-address": ("g++", [ADDRESS, "-fsanitize=alignment", *SHIM], builder.CUDA, []),
    # ThreadSanitizer cannot start where addresses are randomised as widely as on recent kernels.
    "cuda-thread": ("g++", [THREAD, *SHIM], builder.CUDA, ["setarch", platform.machine(), "-R"]),
    "cpu-address": ("g++", [ADDRESS, *native.cpu_target().flags], builder.GENERIC, []),
    "neon-emulated": ("aarch64-linux-gnu-g++", ["-static"], builder.NEON, ["qemu-aarch64"]),
}


def build_program(name, folder, require, sources=None):
    compiler, flags, target, runner = BUILDS[name]
    present = all(map(shutil.which, [compiler, *runner[:1]]))
    if target is builder.NEON and not present:
        pytest.skip(f"needs {compiler} and {runner[0]}")
    require(present, " and ".join([compiler, *runner[:1]]))
    path = folder / "driver"
    command = [compiler, "-std=c++17", *flags, "-O1", "-fno-sanitize-recover", "-pthread"]
    probe = subprocess.run([*command, "-o", path, "-x", "c++", "-"], input=b"int main() {}")
    require(probe.returncode == 0 and subprocess.run([*runner, path]).returncode == 0, flags[0])
    sources = sources or target.kernel_sources()
    subprocess.run([*command, "-o", path, TESTING / "driver.cpp", *sources], check=True)
    return SimpleNamespace(command=[*runner, path], is_cuda=target is builder.CUDA)


@pytest.fixture(scope="module", params=BUILDS)
def program(request, tmp_path_factory, require):
    return build_program(request.param, tmp_path_factory.mktemp("driver"), require)


def run_kernel(command, folder, name, *args):
    words, files = [], {}
    for i, x in enumerate(args):
        if not torch.is_tensor(x):
            words.append(int(x) if isinstance(x, bool) else x)
            continue
        path = folder / str(i)
        files[path] = x.detach().as_strided([x.numel()], [1]).view(torch.uint8).numpy()
        files[path].tofile(path)
        sizes = [*x.shape, 1, 1, 1][:4]
        words += [path, DTYPES.index(x.dtype), int(not x.is_contiguous()), *sizes]
    # LeakSanitizer needs ptrace, which containers often forbid.
    options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    done = subprocess.run(
        [*command, name, *map(str, words)], capture_output=True, text=True, env=os.environ | options
    )
    assert (done.returncode, done.stdout) == (0, "1"), done.stderr[:4000]
    for path, memory in files.items():
        memory[:] = memoryview(path.read_bytes())
    return True


@pytest.fixture
def kernels_in_the_program(program, monkeypatch, tmp_path):
    torch.manual_seed(0)
    kernels = {
        name: SimpleNamespace(default=partial(run_kernel, program.command, tmp_path, name))
        for name in ("xcorr", "affinity_forward", "affinity_backward")
    }
    monkeypatch.setattr(native, "kernels_for", lambda tensor: SimpleNamespace(**kernels))
    if program.is_cuda:
        monkeypatch.setattr(native, "needs_widening", lambda tensor: False)


@pytest.mark.parametrize(
    ("search", "template", "memory_format", "dtype"),
    [
        ((1, 17, 30, 30), (1, 17, 15, 15), torch.contiguous_format, torch.float32),
        ((2, 16, 13, 45), (1, 16, 9, 12), torch.channels_last, torch.bfloat16),
        ((2, 3, 9, 23), (2, 3, 2, 5), torch.contiguous_format, torch.float16),
        ((1, 2, 64, 64), (1, 2, 3, 3), torch.channels_last, torch.float32),
    ],
)
def test_xcorr(kernels_in_the_program, check_xcorr, search, template, memory_format, dtype):
    shapes = (search, template)
    check_xcorr(*(torch.randn(shape).to(dtype, memory_format=memory_format) for shape in shapes))


@pytest.mark.parametrize(
    "sizes",
    [
        (3, 2, 72, (7, 7), 9, torch.float32),
        (2, 2, 40, (5, 5), 4, torch.bfloat16),
        (1, 1, 6, (9, 9), 1, torch.float16),
        (2, 3, 4, (11, 10), 2, torch.float32),  # too large for the shim's shared memory
    ],
)
def test_affinity(kernels_in_the_program, check_affinity, affinity_arguments, sizes):
    check_affinity(*affinity_arguments(*sizes))


def test_a_missing_barrier_is_caught(tmp_path, require):
    copy = shutil.copytree(builder.SOURCES, tmp_path / "csrc") / "cuda"
    source = copy / "xcorr.cu"
    source.write_text(source.read_text().replace("__syncthreads();", "", 1))
    faulty = build_program("cuda-thread", tmp_path, require, [*copy.glob("*.cu")])
    search, template, out = (torch.zeros(1, 1, side, side) for side in (30, 15, 16))
    with pytest.raises(AssertionError, match="data race"):
        run_kernel(faulty.command, tmp_path, "xcorr", search, template, False, out)
