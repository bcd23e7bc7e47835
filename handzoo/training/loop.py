"""The one training loop: seeded, and the same after a kill or over several processes."""

from __future__ import annotations

import math
import random
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from tqdm import tqdm

from handzoo.models.base import PRECISIONS
from handzoo.models.cpu_math import has_fast_bfloat16
from handzoo.training import processes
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
    accumulate: int = 1
    """Batches whose gradients one step averages. Several processes share them out."""
    precision: str = "auto"
    """The type of mixed precision, or "float32" for none."""

    def includes(self, stage: str) -> bool:
        return not self.stages or stage in self.stages

    @property
    def dtype(self) -> torch.dtype:
        """By default bfloat16, where the hardware makes it faster."""
        if self.precision != "auto":
            return PRECISIONS[self.precision]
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
        if self.accumulate % processes.count():
            raise ValueError(
                f"{processes.count()} processes cannot share {self.accumulate} batches a step; "
                "accumulate must be a multiple of their number"
            )
        per_epoch = math.ceil(len(stage.items) / stage.batch)
        steps = math.ceil(per_epoch * stage.epochs * self.length / self.accumulate)
        rates = [group["lr"] * self.rate for group in stage.optimizer.param_groups]
        scaler = GradScaler(torch.device(self.device).type, enabled=self.dtype == torch.float16)
        start = self._restore(stage, scaler)
        stage.module.train()
        saved_at = time.monotonic()
        averages: dict[str, float] = {}

        @lru_cache(1)
        def order(epoch: int) -> list[T]:
            self.reseed(stage.name, "order", epoch)
            return random.sample(stage.items, len(stage.items))

        quiet = processes.rank() > 0
        progress = tqdm(
            range(start, steps), stage.name, steps, initial=start, mininterval=2, disable=quiet
        )
        for step in progress:
            for group, rate in zip(stage.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * stage.schedule(step, steps)
            stage.optimizer.zero_grad()
            # A batch is the same, random numbers included, whichever process takes it.
            numbers = range(step * self.accumulate, (step + 1) * self.accumulate)
            for number in numbers[processes.rank() :: processes.count()]:
                epoch, position = divmod(number, per_epoch)
                batch = order(epoch)[position * stage.batch : (position + 1) * stage.batch]
                self.reseed(stage.name, number)
                for name, value in self._backward(stage, batch, epoch, scaler).items():
                    averages[name] = 0.98 * averages.get(name, value) + 0.02 * value
            self._update(stage, scaler)
            progress.set_postfix(averages, refresh=False)
            if step + 1 == steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                self._save(stage, step + 1, scaler)
                saved_at = time.monotonic()
        processes.copy_from_first(stage.module.buffers())
        stage.module.eval()

    def _backward(
        self, stage: Stage[T], batch: list[T], epoch: int, scaler: GradScaler
    ) -> dict[str, float]:
        mixed = self.dtype != torch.float32
        with torch.autocast(torch.device(self.device).type, self.dtype if mixed else None, mixed):
            losses = stage.loss(batch, epoch)
        total = torch.stack(list(losses.values())).sum() / self.accumulate
        scaler.scale(total).backward()
        return {name: value.item() for name, value in losses.items()}

    def _update(self, stage: Stage[T], scaler: GradScaler) -> None:
        processes.sum_gradients(stage.module)
        scaler.unscale_(stage.optimizer)
        norm = nn.utils.clip_grad_norm_(stage.module.parameters(), stage.max_gradient_norm)
        # In float16 an overflow is routine: the scaler skips the step and lowers its scale.
        if not norm.isfinite() and scaler.get_scale() <= 1:
            raise ValueError(
                f"stage {stage.name} diverged: its gradients are not finite. Try a lower rate."
            )
        scaler.step(stage.optimizer)
        scaler.update()

    def _save(self, stage: Stage[T], step: int, scaler: GradScaler) -> None:
        if processes.rank() > 0:
            return
        checkpoint = {
            "format": CHECKPOINT_FORMAT,
            "step": step,
            "module": stage.module.state_dict(),
            "optimizer": stage.optimizer.state_dict(),
        }
        if scaler.is_enabled():
            checkpoint["scaler"] = scaler.state_dict()
        save_atomically(checkpoint, self._checkpoint(stage))

    def _restore(self, stage: Stage[T], scaler: GradScaler) -> int:
        """Only the first process reads, so machines need no shared folder."""
        path = self._checkpoint(stage)
        reads = processes.rank() == 0 and path.exists()
        checkpoint = processes.from_first(torch.load(path, map_location="cpu") if reads else None)
        if checkpoint is None:
            return 0
        if checkpoint["format"] != CHECKPOINT_FORMAT:
            raise ValueError(f"{path} has format {checkpoint['format']}: upgrade handzoo")
        stage.module.load_state_dict(checkpoint["module"])
        stage.optimizer.load_state_dict(checkpoint["optimizer"])
        if "scaler" in checkpoint:
            scaler.load_state_dict(checkpoint["scaler"])
        return int(checkpoint["step"])

    def _checkpoint(self, stage: Stage[T]) -> Path:
        return self.folder / "checkpoints" / f"{stage.name}.pt"
