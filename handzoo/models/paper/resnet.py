"""The papers' backbone: torchvision's bottleneck blocks, with frozen batch norm."""

from __future__ import annotations

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck
from torchvision.ops import FrozenBatchNorm2d

from handzoo.weights import HubFile

RESNET101 = (3, 4, 23, 3)
RESNET50 = (3, 4, 6, 3)
FULL_WIDTH = 64
IMAGENET_FILES = {
    RESNET50: HubFile("timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"),
    RESNET101: HubFile("timm/resnet101.tv_in1k"),
}
IMAGENET_BGR_DEVIATIONS = (57.375, 57.12, 58.395)


class ResNet(nn.Module):
    """Takes BGR in 0..255 minus a mean. The stem and layer 1 are never trained.

    `stride_first` puts each stride on a block's first convolution, as Caffe's weights need.
    """

    def __init__(self, blocks: tuple[int, ...], width: int, stride_first: bool) -> None:
        super().__init__()
        self.blocks = blocks
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = FrozenBatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = _layer(width, width, blocks[0], 1, stride_first)
        self.layer2 = _layer(4 * width, 2 * width, blocks[1], 2, stride_first)
        self.layer3 = _layer(8 * width, 4 * width, blocks[2], 2, stride_first)
        self.layer4 = _layer(16 * width, 8 * width, blocks[3], 2, stride_first)
        self.conv1.requires_grad_(False)
        self.layer1.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
            elif isinstance(module, Bottleneck):
                # Frozen norms normalise nothing, so random residuals must start small.
                module.bn3.weight.fill_(sum(blocks) ** -0.5)
        self._take_raw_pixels()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the maps of layers 1 to 3. A model applies `layer4` to the last, or to regions."""
        first = self.layer1(self.maxpool(self.bn1(self.conv1(pixels)).relu_()))
        second = self.layer2(first)
        return [first, second, self.layer3(second)]

    def load_imagenet(self) -> None:
        """Take the first blocks of each layer from the smallest ResNet that has enough."""
        for blocks, file in IMAGENET_FILES.items():
            if all(own <= theirs for own, theirs in zip(self.blocks, blocks, strict=True)):
                published = load_file(file.fetch())
                self.load_state_dict({key: published[key] for key in self.state_dict()})
                self._take_raw_pixels()
                return
        raise ValueError(f"there are ImageNet weights for blocks up to {list(RESNET101)} only")

    @torch.no_grad()
    def _take_raw_pixels(self) -> None:
        """Turn a stem for standardised RGB into one for BGR in grey levels."""
        weight = self.conv1.weight
        weight.copy_(weight.flip(1) / weight.new_tensor(IMAGENET_BGR_DEVIATIONS)[:, None, None])


def _layer(inputs: int, planes: int, count: int, stride: int, stride_first: bool) -> nn.Sequential:
    outputs = planes * Bottleneck.expansion
    shortcut = nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, stride, bias=False), FrozenBatchNorm2d(outputs)
    )
    first = Bottleneck(inputs, planes, stride, shortcut, norm_layer=FrozenBatchNorm2d)
    if stride_first:
        first.conv1.stride, first.conv2.stride = first.conv2.stride, first.conv1.stride
    rest = [Bottleneck(outputs, planes, norm_layer=FrozenBatchNorm2d) for _ in range(count - 1)]
    return nn.Sequential(first, *rest)
