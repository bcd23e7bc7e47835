"""For inference: a copy of a network with each batch norm folded into its convolution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Foldable(nn.Module, ABC):
    """A network of timm's convolution blocks. The copy is made again when any weight changes."""

    def __init__(self) -> None:
        super().__init__()
        self._folded = _FoldedCopy()

    @abstractmethod
    def run(self, pixels: Tensor) -> Any: ...

    def forward(self, pixels: Tensor) -> Any:
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        plain = traced or self.training or torch.is_grad_enabled()
        return (self if plain else self._folded.of(self)).run(pixels)


class _FoldedCopy:
    """Not a module, so that it stays out of the network's state."""

    def __init__(self) -> None:
        self._copy: Foldable | None = None
        self._stamp: list[tuple[int, int]] = []
        self._holders: list[dict[str, Any]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled network folds its own."""
        return _FoldedCopy, ()

    def of(self, network: Foldable) -> Foldable:
        if not self._holders:
            self._holders = [own for m in network.modules() for own in (m._parameters, m._buffers)]
        tensors = (t for own in self._holders for t in own.values() if t is not None)
        # A tensor made in inference mode counts no edits.
        stamp = [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]
        if self._copy is None or stamp != self._stamp:
            self._copy, self._stamp = _fold(deepcopy(network)), stamp
        return self._copy


def _fold(network: Foldable) -> Foldable:
    for parent in list(network.modules()):
        for (name, conv), (next_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, next_name, norm.act)
    return network
