"""Hand masks, from the close-up's features for what is a hand and from pixels for its edges."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from handzoo.models.dense import Residual
from handzoo.models.trunk import WIDTH
from handzoo.nn import contact_loss
from handzoo.scene import MASK_SIZE

CHANNELS = 24
PIXELS_SIDE = 2 * MASK_SIZE


class MaskHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.upsample = nn.Sequential(nn.Conv2d(WIDTH, 4 * CHANNELS, 1), nn.PixelShuffle(2))
        self.edges = nn.Conv2d(3, CHANNELS, 4, stride=2, padding=1)
        self.predict = nn.Sequential(
            *(Residual(CHANNELS, CHANNELS, dilation) for dilation in (1, 3, 1)),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, 1, 1),
        )

    def forward(self, tokens: Tensor, boxes: Tensor, pixels: Tensor) -> Tensor:
        """Return logits [N, 28, 28] over `boxes`, which lie in the unit square of their crops.

        `pixels` [N, 3, 56, 56] shows each box alone.
        """
        features = self.upsample(tokens).float()
        rows = torch.arange(boxes.shape[0], device=boxes.device)[:, None]
        regions = torch.cat([rows, boxes * features.shape[-1]], 1)
        pooled = roi_align(features, regions, MASK_SIZE, 1.0, 1, True)
        # Colour relative to the box's own says where the edges are, whatever the skin or glove.
        centred = pixels - pixels.mean((2, 3), keepdim=True)
        spread = (centred.square().mean((1, 2, 3), keepdim=True) + 100).sqrt()
        logits: Tensor = self.predict(pooled + self.edges(centred / spread))
        return logits[:, 0].float()


def mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """The mean binary cross-entropy of the masks that are not NaN."""
    return contact_loss(logits.flatten(1), masks.flatten(1)) / MASK_SIZE**2
