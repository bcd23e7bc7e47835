"""Tensors on disk that a kill can never leave half written."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def save_atomically(value: object, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    torch.save(value, partial)
    partial.replace(path)


def cached(path: Path, compute: Callable[[], object], device: torch.device | str = "cpu") -> Any:
    """Return the tensors stored at `path`, computing them without gradients on first use."""
    if not path.exists():
        with torch.no_grad():
            save_atomically(compute(), path)
    return torch.load(path, map_location=device, mmap=True)
