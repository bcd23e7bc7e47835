"""contact_rcnn_lite's two MobileNets: one looks at the frame, the other at each hand."""

from __future__ import annotations

import timm
import torch
import torch.nn.functional as F
from timm.layers import ConvNormAct
from torch import Tensor, nn

from handzoo.models.contact.hand_head import HandCloseUps, HandReader
from handzoo.models.dense import output_layer
from handzoo.models.lite.folding import Foldable
from handzoo.models.trunk import normalise

FRAME_TRUNK = "mobilenetv4_conv_small"
CLOSE_UP_TRUNK = "mobilenetv3_large_100"
STRIDE = 32
FRAME_WIDTH = 96
FINE_WIDTH = 48
CLOSE_UP_SIDE = 96
CLOSE_UP_WIDTH = 160
KINDS = ("hands", "faces", "bodies")


class MobileNet(nn.Module):
    """A timm MobileNet under timm's key names, without its last, widening stage."""

    def __init__(self, name: str) -> None:
        super().__init__()
        whole = timm.create_model(name, num_classes=0)
        self.conv_stem, self.bn1, self.blocks = whole.conv_stem, whole.bn1, whole.blocks[:-1]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return every stage's output for RGB [B, 3, H, W] in 0..255."""
        x = normalise(pixels).contiguous(memory_format=torch.channels_last)
        outputs = [self.bn1(self.conv_stem(x))]
        for stage in self.blocks:
            outputs.append(stage(outputs[-1]))
        return outputs[1:]


class Mixer(nn.Module):
    def __init__(self, channels: int, kernel: int, expansion: int) -> None:
        super().__init__()
        self.update = nn.Sequential(
            ConvNormAct(channels, channels, kernel, groups=channels, apply_act=False),
            ConvNormAct(channels, expansion * channels, 1),
            ConvNormAct(expansion * channels, channels, 1, apply_act=False),
        )
        nn.init.constant_(self.update.get_parameter("2.bn.weight"), 0.3)

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.update(x)
        return x + update


def doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0)


class FrameNetwork(Foldable):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = MobileNet(FRAME_TRUNK)
        self.far = nn.Sequential(
            Mixer(128, 7, 2), Mixer(128, 7, 2), ConvNormAct(128, FRAME_WIDTH, 1, apply_act=False)
        )
        self.middle = ConvNormAct(96, FRAME_WIDTH, 1, apply_act=False)
        self.merge = nn.Sequential(Mixer(FRAME_WIDTH, 5, 3), Mixer(FRAME_WIDTH, 5, 3))
        self.narrow = ConvNormAct(FRAME_WIDTH, FINE_WIDTH, 1, apply_act=False)
        self.near = ConvNormAct(64, FINE_WIDTH, 1, apply_act=False)
        self.refine = nn.Sequential(Mixer(FINE_WIDTH, 5, 2), Mixer(FINE_WIDTH, 3, 2))
        self.fine = output_layer(FINE_WIDTH, 2)
        self.coarse = nn.Sequential(
            ConvNormAct(FRAME_WIDTH, FRAME_WIDTH, 1), output_layer(FRAME_WIDTH, 1)
        )
        self.to(memory_format=torch.channels_last)

    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return features at stride 16, and the raw dense maps at strides 8 and 16."""
        *_, near, middle, far = self.trunk(pixels)
        features = self.merge(self.middle(middle) + doubled(self.far(far)))
        fine = self.refine(self.near(near) + doubled(self.narrow(features)))
        return features, self.fine(fine).float(), self.coarse(features).float()


class CloseUpNetwork(Foldable):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = MobileNet(CLOSE_UP_TRUNK)
        self.merge = nn.Sequential(
            ConvNormAct(112 + 160, CLOSE_UP_WIDTH, 1, apply_act=False), Mixer(CLOSE_UP_WIDTH, 3, 2)
        )
        self.to(memory_format=torch.channels_last)

    def run(self, pixels: Tensor) -> Tensor:
        *_, middle, far = self.trunk(pixels)
        tokens: Tensor = self.merge(torch.cat([middle, doubled(far)], 1))
        return tokens


class LiteHandHead(HandReader):
    def __init__(self) -> None:
        super().__init__(CloseUpNetwork(), CLOSE_UP_WIDTH, CLOSE_UP_SIDE // 16)

    def forward(self, crops: Tensor) -> HandCloseUps:
        tokens = self.encoder(crops)
        return self.read(tokens.mean((2, 3)), tokens)
