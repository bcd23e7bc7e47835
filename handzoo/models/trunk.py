"""The frozen DINOv2 trunk that every default model shares, and low-rank adapters for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo.models.cpu_math import attention, finished, linear
from handzoo.models.int8 import Int8Linear

PATCH = 14
WIDTH = 384
HEADS = 6
PRETRAINED_GRID = 37
PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)


def normalise(pixels: Tensor) -> Tensor:
    """Standardise RGB [..., 3, H, W] in 0..255 by ImageNet's statistics."""
    mean, std = torch.tensor([PIXEL_MEAN, PIXEL_STD], device=pixels.device)[..., None, None]
    return pixels.to(torch.float32, copy=True).mul_(1 / (255 * std)).sub_(mean / std)


class LowRank(nn.Module):
    """A trainable update to one frozen linear layer, zero at first."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, x: Tensor, layer: nn.Linear) -> Tensor:
        # The frozen rows' norms span orders of magnitude; this lets one learning rate suit all.
        up = self.up * layer.weight.norm(dim=1, keepdim=True)
        return linear(linear(x, self.down.to(x.dtype)), up.to(x.dtype))


class BlockAdapter(nn.Module):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.qkv = LowRank(WIDTH, 3 * WIDTH, rank)
        self.mix = LowRank(WIDTH, WIDTH, rank)
        self.contract = LowRank(4 * WIDTH, WIDTH, rank)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, eps=1e-6)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-6)
        self.expand = nn.Linear(WIDTH, 4 * WIDTH)
        self.contract = nn.Linear(4 * WIDTH, WIDTH)
        self.int8: dict[str, Int8Linear] = {}
        """Stand-ins for the linear layers, if the trunk runs in int8."""

    def forward(self, x: Tensor, adapter: BlockAdapter | None = None) -> Tensor:
        def project(name: str, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
            if adapter is not None:
                update = getattr(adapter, name)(inputs, getattr(self, name))
                residual = update if residual is None else update + residual
            return self._linear(name, inputs, add=residual)

        qkv = project("qkv", self.norm1(x)).unflatten(-1, (3, HEADS, -1))
        x = project("mix", attention(*qkv.unbind(2)).flatten(2), x)
        return project("contract", self._linear("expand", self.norm2(x), gelu=True), x)

    def _linear(
        self, name: str, x: Tensor, add: Tensor | None = None, gelu: bool = False
    ) -> Tensor:
        # Integers pass no gradient, and exist on the CPU only.
        if self.int8 and x.is_cpu and x.numel() and not x.requires_grad:
            return finished(self.int8[name](x), add, gelu)
        layer = getattr(self, name)
        return linear(x, layer.weight, layer.bias, add=add, gelu=gelu)


class Trunk(nn.Module):
    """The first `depth` blocks of DINOv2 ViT-S/14."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.embed = nn.Linear(3 * PATCH * PATCH, WIDTH)
        self.summary_token = nn.Parameter(torch.randn(1, 1, WIDTH) * 0.02)
        self.positions = nn.Parameter(torch.randn(1, PRETRAINED_GRID, PRETRAINED_GRID, WIDTH) / 50)
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.requires_grad_(False)

    def forward(
        self, pixels: Tensor, depth: int, adapters: Sequence[BlockAdapter] = ()
    ) -> tuple[Tensor, Tensor]:
        """Encode RGB [B, 3, 14h, 14w] in 0..255, with `adapters` on the last blocks that run.

        Returns the normalised summary token [B, 384] and patch tokens [B, 384, h, w].
        """
        grid = pixels.shape[2] // PATCH, pixels.shape[3] // PATCH
        # Autocast would keep the residual stream in float32 and cast it before every layer.
        with torch.autocast(pixels.device.type, enabled=False):
            x = self._embed(pixels, grid)
            plain: list[BlockAdapter | None] = [None] * (depth - len(adapters))
            for block, adapter in zip(self.blocks[:depth], [*plain, *adapters], strict=True):
                x = block(x, adapter)
            x = F.layer_norm(x.float(), (WIDTH,), eps=1e-6)
        return x[:, 0], x[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2)

    def set_int8(self, wanted: bool) -> None:
        for block in self.blocks:
            assert isinstance(block, Block)
            block.int8 = {
                name: Int8Linear(layer.weight, layer.bias)
                for name, layer in block.named_children()
                if wanted and isinstance(layer, nn.Linear)
            }

    def _embed(self, pixels: Tensor, grid: tuple[int, int]) -> Tensor:
        scaled = normalise(pixels).to(self.positions.dtype)
        patches = scaled.unflatten(3, (-1, PATCH)).unflatten(2, (-1, PATCH))
        patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        positions = F.interpolate(self.positions.permute(0, 3, 1, 2).float(), grid, mode="bicubic")
        x = linear(patches, self.embed.weight, self.embed.bias)
        x = x + positions.flatten(2).mT.to(x.dtype)
        return torch.cat([self.summary_token.expand(x.shape[0], -1, -1), x], 1)

    def load_dinov2(self, published: Mapping[str, Tensor]) -> None:
        """Load the Hub file's tensors, folding each LayerScale into the layer before it."""
        positions = published["embeddings.position_embeddings"]
        state = {
            "embed.weight": published["embeddings.patch_embeddings.projection.weight"].flatten(1),
            "embed.bias": published["embeddings.patch_embeddings.projection.bias"],
            "summary_token": published["embeddings.cls_token"] + positions[:, :1],
            "positions": positions[:, 1:].unflatten(1, (PRETRAINED_GRID, PRETRAINED_GRID)),
        }
        for index in range(len(self.blocks)):
            layer = f"encoder.layer.{index}"
            for kind in ("weight", "bias"):
                shape = (-1, 1) if kind == "weight" else (-1,)
                scale1, scale2 = (
                    published[f"{layer}.layer_scale{n}.lambda1"].view(shape) for n in (1, 2)
                )
                qkv = [
                    published[f"{layer}.attention.attention.{name}.{kind}"]
                    for name in ("query", "key", "value")
                ]
                block = {
                    "norm1": published[f"{layer}.norm1.{kind}"],
                    "qkv": torch.cat(qkv),
                    "mix": published[f"{layer}.attention.output.dense.{kind}"] * scale1,
                    "norm2": published[f"{layer}.norm2.{kind}"],
                    "expand": published[f"{layer}.mlp.fc1.{kind}"],
                    "contract": published[f"{layer}.mlp.fc2.{kind}"] * scale2,
                }
                state |= {f"blocks.{index}.{name}.{kind}": value for name, value in block.items()}
        self.load_state_dict(state, assign=True)
        self.requires_grad_(False)
