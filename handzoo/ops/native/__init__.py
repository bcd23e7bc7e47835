"""Finds, builds and loads the native kernels."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NativeStatus:
    """Which kernels this process runs, and why."""

    library: Path | None  # the loaded CPU library; None means the PyTorch reference runs
    problem: str | None  # why there is no library
    instruction_set: str | None  # "avx512", "avx2", "neon" or "generic"
    cuda: str  # what CUDA tensors run on, and why


def native_status() -> NativeStatus:
    """Load the kernels, building them if need be, and report the result. Never raises."""
    return NativeStatus(None, "no kernels have been written", None, "PyTorch reference")
