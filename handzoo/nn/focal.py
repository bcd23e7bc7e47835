"""The focal loss, FaceTouch's baseline for its imbalanced classes."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class FocalLoss(nn.Module):
    """FaceTouch's equation 4, averaged over logits and their labels of 0 or 1.

    `alpha` weights the positives alone, so 1 means no weighting. With `gamma=0` this is binary
    cross-entropy.
    """

    def __init__(self, alpha: float = 1.0, gamma: float = 2.0) -> None:
        super().__init__()
        if not (alpha > 0 and gamma >= 0):
            raise ValueError(f"expected alpha > 0 and gamma >= 0, got {alpha} and {gamma}")
        self.alpha = alpha
        self.gamma = gamma

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # torchvision is slow to import, and the other layers work without it.
        from torchvision.ops import sigmoid_focal_loss

        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        # torchvision weights the classes by alpha and 1 - alpha.
        total = 1 + self.alpha
        loss: Tensor = sigmoid_focal_loss(
            logits, labels.to(logits.dtype), self.alpha / total, self.gamma, "sum"
        )
        return loss * total / max(logits.numel(), 1)
