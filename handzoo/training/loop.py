"""The one training loop: seeded, and resumable to the same result after a kill."""

from __future__ import annotations

import math
import random
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from tqdm import tqdm

from handzoo.models.cpu_math import has_fast_bfloat16
from handzoo.training.storage import save_atomically

CHECKPOINT_FORMAT = 1
CHECKPOINT_SECONDS = 60.0

T = TypeVar("T")


def warm_cosine(step: int, steps: int) -> float:
    warmup = min(1.0, (step + 1) / (0.04 * steps + 1))
    return warmup * (1 + math.cos(math.pi * step / steps)) / 2


def adamw(
    parameters: Iterable[nn.Parameter], rate: float, decay: float = 0.05
) -> torch.optim.Optimizer:
    trained = [p for p in parameters if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, rate, betas=(0.9, 0.99))


@dataclass
class Stage(Generic[T]):
    """Train `module` on `items`, minimising the sum of `loss(batch, epoch)`."""

    name: str
    module: nn.Module
    items: Sequence[T]
    loss: Callable[[list[T], int], dict[str, Tensor]]
    optimizer: torch.optim.Optimizer
    epochs: float
    batch: int
    schedule: Callable[[int, int], float] = warm_cosine
    max_gradient_norm: float = 2.0


@dataclass(frozen=True)
class Run:
    """What the stages of one training run share."""

    folder: Path
    cache: Path
    """For what is costly to compute from the photos; runs can share it."""
    seed: int = 0
    device: str = "cpu"
    length: float = 1.0
    """Multiplies every stage's epochs."""
    rate: float = 1.0
    """Multiplies every stage's learning rate."""
    stages: tuple[str, ...] = ()
    """The stages to run, if not all."""

    def includes(self, stage: str) -> bool:
        return not self.stages or stage in self.stages

    @property
    def dtype(self) -> torch.dtype:
        """bfloat16 where the hardware makes it faster."""
        kind = torch.device(self.device).type
        fast = torch.cuda.is_bf16_supported(False) if kind == "cuda" else has_fast_bfloat16()
        return torch.bfloat16 if fast and kind in ("cpu", "cuda") else torch.float32

    def reseed(self, *place: object) -> None:
        """Make what follows depend on the seed and on `place` alone, never on what ran before."""
        seed = zlib.crc32(repr((self.seed, *place)).encode())
        random.seed(seed)
        torch.manual_seed(seed)

    def fit(self, stage: Stage[T]) -> None:
        """Train the stage, or continue it, or just load it if it has finished."""
        if not stage.items:
            return
        per_epoch = math.ceil(len(stage.items) / stage.batch)
        steps = math.ceil(per_epoch * stage.epochs * self.length)
        rates = [group["lr"] * self.rate for group in stage.optimizer.param_groups]
        start = self._restore(stage)
        stage.module.train()
        saved_at = time.monotonic()
        order: list[T] = []
        averages: dict[str, float] = {}
        progress = tqdm(range(start, steps), stage.name, steps, initial=start, mininterval=2)
        for step in progress:
            epoch, position = divmod(step, per_epoch)
            if position == 0 or not order:
                self.reseed(stage.name, "order", epoch)
                order = random.sample(stage.items, len(stage.items))
            for group, rate in zip(stage.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * stage.schedule(step, steps)
            self.reseed(stage.name, step)
            batch = order[position * stage.batch : (position + 1) * stage.batch]
            for name, value in self._step(stage, batch, epoch).items():
                averages[name] = 0.98 * averages.get(name, value) + 0.02 * value
            progress.set_postfix(averages, refresh=False)
            if step + 1 == steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                self._save(stage, step + 1)
                saved_at = time.monotonic()
        stage.module.eval()

    def _step(self, stage: Stage[T], batch: list[T], epoch: int) -> dict[str, float]:
        mixed = self.dtype != torch.float32
        with torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=mixed):
            losses = stage.loss(batch, epoch)
        stage.optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(
            stage.module.parameters(), stage.max_gradient_norm, error_if_nonfinite=True
        )
        stage.optimizer.step()
        return {name: value.item() for name, value in losses.items()}

    def _save(self, stage: Stage[T], step: int) -> None:
        checkpoint = {
            "format": CHECKPOINT_FORMAT,
            "step": step,
            "module": stage.module.state_dict(),
            "optimizer": stage.optimizer.state_dict(),
        }
        save_atomically(checkpoint, self._checkpoint(stage))

    def _restore(self, stage: Stage[T]) -> int:
        path = self._checkpoint(stage)
        if not path.exists():
            return 0
        checkpoint = torch.load(path, map_location="cpu")
        if checkpoint["format"] != CHECKPOINT_FORMAT:
            raise ValueError(f"{path} has format {checkpoint['format']}: upgrade handzoo")
        stage.module.load_state_dict(checkpoint["module"])
        stage.optimizer.load_state_dict(checkpoint["optimizer"])
        return int(checkpoint["step"])

    def _checkpoint(self, stage: Stage[T]) -> Path:
        return self.folder / "checkpoints" / f"{stage.name}.pt"
