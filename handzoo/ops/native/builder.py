"""Compiles csrc/ with ninja, into one library for each instruction set and one for CUDA.

setup.py runs this file by path, so it imports nothing from handzoo.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

# An installed package holds its libraries and a copy of csrc/ here; a checkout has csrc/ on top.
PACKAGED = Path(__file__).resolve().parent
SOURCES = PACKAGED / "csrc" if (PACKAGED / "csrc").is_dir() else PACKAGED.parents[2] / "csrc"
# Hidden files are not installed, so they must not enter a library's name.
SOURCE_FILES = "[!.]*.[ch]*"

# Without this the library would call functions that older releases of torch lack.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
CPU_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fPIC", "-fvisibility=hidden")
CUDA_FLAGS = (
    *("-std=c++17", "-O3", "--expt-relaxed-constexpr", "--threads=0", "-lineinfo", "-DUSE_CUDA"),
    "-Xcompiler=-fPIC,-fvisibility=hidden",
    *(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (75, 80, 90)),  # 80 serves 86 and 89
    "-gencode=arch=compute_90,code=compute_90",
)


class BuildError(RuntimeError):
    """A library could not be compiled."""


@dataclass(frozen=True)
class Target:
    """One library: the kernels of csrc/<device>/, compiled with `flags`."""

    name: str
    device: str
    flags: tuple[str, ...]

    @property
    def namespace(self) -> str:
        """Where the library registers its kernels under `torch.ops`."""
        return f"handzoo_{self.name}"

    def kernel_sources(self) -> list[Path]:
        """The torch-free translation units."""
        folder = SOURCES / self.device
        return sorted([*folder.glob("*.cpp"), *folder.glob("*.cu")])

    def file_name(self) -> str:
        """A name that changes with the sources and flags, so that no stale library is loaded."""
        digest = hashlib.sha256(repr((self, STABLE_ABI, sys.platform, platform.machine())).encode())
        for path in sorted(
            [*SOURCES.glob(SOURCE_FILES), *(SOURCES / self.device).glob(SOURCE_FILES)]
        ):
            digest.update(path.read_bytes())
        return f"lib{self.namespace}-{digest.hexdigest()[:16]}.so"


_AVX2 = (*CPU_FLAGS, "-mavx2", "-mfma")
AVX512 = Target("avx512", "cpu", (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"))
AVX2 = Target("avx2", "cpu", _AVX2)
NEON = Target("neon", "cpu", CPU_FLAGS)
GENERIC = Target("generic", "cpu", CPU_FLAGS)
CUDA = Target("cuda", "cuda", CUDA_FLAGS)


def cpu_targets() -> list[Target]:
    """The libraries for this machine's processor family, fastest first."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        return [AVX512, AVX2, GENERIC]
    return [NEON] if machine in ("aarch64", "arm64") else [GENERIC]


def is_strict() -> bool:
    """Whether a library that cannot be built is an error, not a warning."""
    return os.environ.get("HANDZOO_STRICT") == "1"


def wants_cuda() -> bool:
    """Whether the user has opted in to the CUDA kernels."""
    return os.environ.get("HANDZOO_CUDA") == "1"


def find_or_build(target: Target) -> Path:
    """The library that was installed with the package, or else one in the user's cache."""
    packaged = PACKAGED / target.file_name()
    if packaged.is_file():
        return packaged
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    extensions = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions")
    return build(target, extensions.absolute() / "handzoo")


def build(target: Target, folder: Path) -> Path:
    """Compile `target` into `folder` unless it is there. Safe against rivals and a kill."""
    library = folder / target.file_name()
    if library.is_file():
        return library
    recipe, ninja = _recipe(target), _ninja()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder) as work:
        if not library.is_file():
            Path(work, "build.ninja").write_text(recipe, encoding="utf-8")
            done = subprocess.run([ninja], cwd=work, capture_output=True, errors="replace")
            if done.returncode:
                raise BuildError(f"the compiler failed:\n{(done.stdout + done.stderr)[-3000:]}")
            os.replace(Path(work, "library.so"), library)
    return library


def compiler(target: Target) -> list[str]:
    """The command that compiles `target`: $CXX or c++, or for CUDA nvcc in $CUDA_HOME or PATH."""
    if sys.platform == "win32":
        raise BuildError("the kernels need GCC or Clang on Linux or macOS")
    if target.device == "cuda":
        home = os.environ.get("CUDA_HOME")
        command = [str(Path(home, "bin", "nvcc")) if home else "nvcc"]
    else:
        command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise BuildError(f"the compiler {command[0]} was not found")
    return command


def _ninja() -> str:
    # The Python package's copy is not on PATH in an environment that was never activated.
    folders = os.get_exec_path()
    if find_spec("ninja"):
        import ninja

        folders.insert(0, ninja.BIN_DIR)
    program = shutil.which("ninja", path=os.pathsep.join(folders))
    if not program:
        raise BuildError("ninja was not found (pip install ninja)")
    return program


def _recipe(target: Target) -> str:
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        raise BuildError("torch is not installed")
    root, program = Path(torch.origin).parent, compiler(target)
    definitions = (
        STABLE_ABI,
        f"-DHANDZOO_NAMESPACE={target.namespace}",
        f"-DHANDZOO_DISPATCH_KEY={target.device.upper()}",
    )
    compile_ = [*program, *target.flags, *definitions, f"-I{root / 'include'}", "-c"]
    sources = [SOURCES / "bindings.cpp", *target.kernel_sources()]
    commands = {f"{s.stem}.o": [*compile_, str(s), "-o", f"{s.stem}.o"] for s in sources}
    libraries = [f"-L{root / 'lib'}", "-ltorch_cpu", *(["-ltorch_cuda"] if target is CUDA else [])]
    link = [*program, "-shared", *commands, *libraries, "-o", "library.so"]
    steps = {f"{name}: run": command for name, command in commands.items()}
    steps[f"library.so: run {' '.join(commands)}"] = link
    return "rule run\n  command = $line\n" + "".join(
        f"build {step}\n  line = {shlex.join(command).replace('$', '$$')}\n"
        for step, command in steps.items()
    )
