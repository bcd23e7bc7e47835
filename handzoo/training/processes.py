"""Several processes that train one model, as started by torchrun or accelerate."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

# One process may be encoding photos for a long time while the others wait.
PATIENCE = timedelta(hours=6)


def launched() -> int:
    """Return how many processes the launcher started."""
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Connect to the launcher's other processes, if there are any, and leave together."""
    if launched() == 1:
        yield
        return
    try:
        from accelerate import PartialState
    except ImportError:
        raise ValueError("several processes need: pip install accelerate") from None
    state = PartialState(cpu=torch.device(device).type == "cpu", timeout=PATIENCE)
    yield
    state.wait_for_everyone()
    state.destroy_process_group()


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def from_first(value: Any) -> Any:
    """Return the first process's value in all of them."""
    carrier = [value]
    if count() > 1:
        dist.broadcast_object_list(carrier)
    return carrier[0]


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if count() > 1 else ():
        dist.broadcast(tensor, 0)


def sum_gradients(module: nn.Module) -> None:
    """A parameter that no process used keeps no gradient, so that the optimizer leaves it alone.

    Stages call their modules' parts in their own ways, which DistributedDataParallel cannot follow.
    """
    if count() == 1:
        return
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
    used = gradients[0].new_tensor([p.grad is not None for p in trained])
    flat = torch.cat([used, *(gradient.flatten() for gradient in gradients)])
    dist.all_reduce(flat)
    users, *sums = flat.split([len(trained), *(p.numel() for p in trained)])
    for parameter, gradient, total, n in zip(trained, gradients, sums, users.tolist(), strict=True):
        parameter.grad = gradient.copy_(total.view(gradient.shape)) if n else None
