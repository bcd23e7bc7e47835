"""This process's place among those that torchrun started."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist


def choose_device(device: str) -> str:
    """Resolve "auto", and give each process its own GPU when no index is named."""
    if device in ("auto", "cuda") and torch.cuda.is_available():
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    return "cpu" if device == "auto" else device


@contextmanager
def own_share() -> Iterator[slice]:
    """Yield the slice of the files that is this process's, then wait for the other processes.

    torchrun stops them all once one exits with an error, as one that met a bad file does.
    """
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    together = size > 1 and dist.is_torchelastic_launched()
    if together:
        dist.init_process_group("gloo", timeout=timedelta(days=20))
    yield slice(rank, None, size)
    if together:
        dist.barrier()
        dist.destroy_process_group()
