"""The touch classifier in either of the paper's regimes, and its Grad-CAM."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from handzoo.models.facetouch.encoders import DEFAULT_ENCODER, ENCODERS

REGIMES = ("contrastive", "supervised")
HIDDEN = 512


class TouchClassifier(nn.Module):
    """Turns what its encoder's `fixed` step returns into the logits [N] of a touch."""

    def __init__(self, encoder: str = DEFAULT_ENCODER, regime: str = "contrastive") -> None:
        super().__init__()
        if encoder not in ENCODERS:
            raise ValueError(f"encoder must be one of {', '.join(ENCODERS)}, got {encoder!r}")
        if regime not in REGIMES:
            raise ValueError(f"regime must be one of {', '.join(REGIMES)}, got {regime!r}")
        self.contrastive = regime == "contrastive"
        self.encoder = ENCODERS[encoder]()
        width = self.encoder.width
        self.head = (
            nn.Sequential(
                nn.Linear(width, HIDDEN), nn.ReLU(), nn.Dropout(0.5), nn.Linear(HIDDEN, 2)
            )
            if self.contrastive
            else nn.Sequential(nn.Dropout(0.4), nn.Linear(width, 2))
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.decide(self.encoder(features))

    def decide(self, vectors: Tensor) -> Tensor:
        classes: Tensor = self.head(vectors).float()
        return classes[:, 1] - classes[:, 0]

    def gradcam(self, features: Tensor) -> Tensor:
        """Return where each crop speaks for a touch, as [N, h, w] with a peak of 1, or all 0."""
        with torch.no_grad():
            maps = self.encoder.spatial(features)
        with torch.inference_mode(False), torch.enable_grad():
            maps = maps.clone().requires_grad_()
            logits = self.decide(self.encoder.summarise(maps))
            (slopes,) = torch.autograd.grad(logits.sum(), maps)
        heat = (slopes.mean((2, 3), keepdim=True) * maps.detach()).sum(1).relu()
        return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)
