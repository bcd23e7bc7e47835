"""Tensors on disk that a kill can never leave half written."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from handzoo.atomic import replacing


def save_atomically(value: object, path: Path) -> None:
    with replacing(path) as partial:
        torch.save(value, partial)


def cached(path: Path, compute: Callable[[], object], device: torch.device | str = "cpu") -> Any:
    """Return the tensors stored at `path`, computing them without gradients on first use."""
    if not path.exists():
        with torch.no_grad():
            save_atomically(compute(), path)
    return torch.load(path, map_location=device, mmap=True)
