"""Loads the native kernels on first use, or says once why the PyTorch reference runs instead."""

from __future__ import annotations

import threading
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from handzoo.ops.native import builder
from handzoo.ops.native.builder import Target

# csrc/bindings.cpp implements these. They trust their caller, and return False for sizes that they
# leave to the reference. Defining them in C++ would crash a process that loads two copies.
_SCHEMAS = {
    "xcorr": "(Tensor search, Tensor filter, bool full, Tensor(a!) out) -> bool",
    "affinity_forward": "(Tensor queries, Tensor hands, Tensor unions, Tensor hand_index,"
    " Tensor weight, Tensor bias, int groups, float eps, Tensor(a!) out) -> bool",
    "affinity_backward": "(Tensor queries, Tensor grad, Tensor unions, Tensor hand_index,"
    " Tensor weight, int groups, float eps, Tensor(a!) query_grad, Tensor(b!) hand_grad,"
    " Tensor(c!) union_grad, Tensor(d!) weight_grad, Tensor(e!) bias_grad) -> bool",
}


@dataclass(frozen=True)
class NativeStatus:
    """Which kernels this process runs, and why."""

    library: Path | None  # the loaded CPU library; None means the PyTorch reference runs
    problem: str | None  # why there is no library
    instruction_set: str | None  # "avx512", "avx2", "neon" or "generic"
    cuda: str  # what CUDA tensors run on, and why


@dataclass
class _Library:
    path: Path | None = None
    problem: str | None = None
    warned: bool = False


_libraries: dict[str, _Library] = {}
_loading = threading.Lock()


def native_status() -> NativeStatus:
    """Load the kernels, building them if need be, and report the result without raising."""
    target = cpu_target()
    cpu = _load(target)
    if not torch.cuda.is_available():
        cuda = "no GPU is available"
    elif not builder.wants_cuda():
        cuda = "PyTorch reference (HANDZOO_CUDA=1 opts in to the native kernels)"
    else:
        gpu = _load(builder.CUDA)
        cuda = f"native kernels ({gpu.path})" if gpu.path else f"PyTorch reference ({gpu.problem})"
    return NativeStatus(cpu.path, cpu.problem, target.name if cpu.path else None, cuda)


@cache
def cpu_target() -> Target:
    """The instruction set that torch's own kernels use, which ATEN_CPU_CAPABILITY can lower."""
    capability = torch.backends.cpu.get_cpu_capability().lower()
    targets = builder.cpu_targets()
    return next((target for target in targets if target.name == capability), targets[-1])


def kernels_for(tensor: Tensor) -> Any:
    """The kernels for this tensor's device and dtype, or None where the reference runs."""
    if tensor.dtype == torch.float64:
        return None
    if tensor.is_cpu:
        target = cpu_target()
    elif tensor.is_cuda and builder.wants_cuda():
        target = builder.CUDA
    else:
        return None
    library = _load(target)
    if library.path:
        return getattr(torch.ops, target.namespace)
    message = f"handzoo's native {target.device.upper()} kernels are unavailable: {library.problem}"
    if builder.is_strict():
        raise RuntimeError(f"{message}\nHANDZOO_STRICT=1 forbids the PyTorch reference.")
    if not library.warned:
        library.warned = True
        warnings.warn(f"{message}\nUsing the slower PyTorch reference.", RuntimeWarning, 2)
    return None


def needs_widening(tensor: Tensor) -> bool:
    """Whether to convert to float32 first. The CUDA kernels read 16-bit values themselves."""
    return tensor.itemsize == 2 and not (tensor.is_cuda and kernels_for(tensor))


def _load(target: Target) -> _Library:
    with _loading:
        if target.name not in _libraries:
            try:
                path = builder.find_or_build(target)
                for name, schema in _SCHEMAS.items():
                    if not hasattr(getattr(torch.ops, target.namespace), name):
                        torch.library.define(f"{target.namespace}::{name}", schema)
                torch.ops.load_library(path)
                _libraries[target.name] = _Library(path)
            except (builder.BuildError, OSError) as error:
                _libraries[target.name] = _Library(problem=str(error.__cause__ or error))
        return _libraries[target.name]
