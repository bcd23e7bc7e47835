"""The touch classifier's encoders: ours on the shared trunk, and those of the paper."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from handzoo.models.close_up import CROP_SIDE
from handzoo.models.trunk import WIDTH, normalise
from handzoo.ops import path_signature
from handzoo.weights import WeightsError

DEFAULT_ENCODER = "close_up"
PAPER_SIDE = 64


class Encoder(nn.Module):
    """Three steps turn RGB crops [N, 3, side, side] in 0..255 into vectors [N, width].

    Nothing in `fixed` is trained, so its result can be computed once. `spatial` gives the maps
    [N, C, h, w] that Grad-CAM explains, and `summarise` makes vectors of them.
    """

    side = PAPER_SIDE
    width: int
    summarise: nn.Module

    def fixed(self, crops: Tensor) -> Tensor:
        return crops

    def spatial(self, features: Tensor) -> Tensor:
        return features

    def forward(self, features: Tensor) -> Tensor:
        vectors: Tensor = self.summarise(self.spatial(features))
        return vectors

    def load_pretrained(self) -> None:
        """Fetch the weights of `fixed`, if it has any."""


class MeanAndMax(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1)


class CloseUp(Encoder):
    """Reads the face head's tokens, which take the place of `fixed`."""

    side = CROP_SIDE
    width = 128

    def __init__(self) -> None:
        super().__init__()
        self.parts = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(WIDTH, self.width, 1), nn.ReLU())
        self.summarise = nn.Sequential(MeanAndMax(), nn.Linear(2 * self.width, self.width))

    def spatial(self, features: Tensor) -> Tensor:
        maps: Tensor = self.parts(features)
        return maps


class Convolutional(Encoder):
    """A frozen ImageNet network from timm under one trained layer."""

    width = 256

    def __init__(self, timm_name: str, *, whole: bool = False) -> None:
        """`whole` is for a network with a last convolution that timm's feature stages omit."""
        super().__init__()
        self.whole = whole
        self.timm_name = timm_name
        self.network = self._create(pretrained=False)
        channels = self.fixed(torch.zeros(1, 3, self.side, self.side)).shape[1]
        self.summarise = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.LayerNorm(channels),
            nn.Linear(channels, self.width),
            nn.ReLU(),
        )

    def fixed(self, crops: Tensor) -> Tensor:
        # Batch norm's statistics are frozen too.
        maps = self.network.eval()(normalise(crops))
        return cast(Tensor, maps if self.whole else maps[0])

    def load_pretrained(self) -> None:
        try:
            self.network.load_state_dict(self._create(pretrained=True).state_dict())
        except OSError as error:
            raise WeightsError(f"cannot download timm/{self.timm_name}: {error}") from error

    def _create(self, *, pretrained: bool) -> nn.Module:
        from timm import create_model

        cut: dict[str, Any] = {"features_only": True, "out_indices": [-1]}
        if self.whole:
            cut = {"num_classes": 0, "global_pool": ""}
        network: nn.Module = create_model(self.timm_name, pretrained, **cut)
        return network.requires_grad_(False)


class ImageSig(Encoder):
    """Each row of pixels is a path through colour space, described by its signature."""

    width = 50

    def __init__(self) -> None:
        super().__init__()
        self.rows = nn.Sequential(
            nn.Conv1d(120, 32, 3), nn.ReLU(), nn.MaxPool1d(3), nn.Conv1d(32, 64, 3), nn.ReLU()
        )
        self.summarise = nn.Sequential(
            nn.MaxPool2d((3, 1)), nn.Flatten(), nn.Linear(6 * 64, self.width), nn.ReLU()
        )

    def fixed(self, crops: Tensor) -> Tensor:
        return path_signature(crops.permute(0, 2, 3, 1) / 255, depth=4).mT

    def spatial(self, features: Tensor) -> Tensor:
        maps: Tensor = self.rows(features)[..., None]
        return maps


class SmallViT(Encoder):
    """Four layers of width 64 on patches of 6 pixels. The two dense layers hold most weights."""

    width = 1024

    def __init__(self) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        self.network = VisionTransformer(
            self.side,
            patch_size=6,
            embed_dim=64,
            depth=4,
            num_heads=4,
            mlp_ratio=2,
            class_token=False,
            global_pool="",
            num_classes=0,
        )
        self.grid = self.network.patch_embed.grid_size
        self.summarise = nn.Sequential(
            nn.Flatten(),
            nn.Linear(64 * self.grid[0] * self.grid[1], self.width),
            nn.GELU(),
            nn.Linear(self.width, self.width),
            nn.GELU(),
        )

    def spatial(self, features: Tensor) -> Tensor:
        maps: Tensor = self.network(normalise(features)).mT.unflatten(2, self.grid)
        return maps


ENCODERS: dict[str, Callable[[], Encoder]] = {
    DEFAULT_ENCODER: CloseUp,
    "resnet50_v2": partial(Convolutional, "resnetv2_50.a1h_in1k"),
    "resnet50": partial(Convolutional, "resnet50.a1_in1k"),
    "mobilenet_v1": partial(Convolutional, "mobilenetv1_100.ra4_e3600_r224_in1k"),
    "mobilenet_v2": partial(Convolutional, "mobilenetv2_100.ra_in1k", whole=True),
    "mobilenet_v3": partial(Convolutional, "mobilenetv3_large_100.ra_in1k"),
    "vgg16": partial(Convolutional, "vgg16.tv_in1k"),
    "vit": SmallViT,
    "imagesig": ImageSig,
}
