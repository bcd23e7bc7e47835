"""Objects and people from contact_rcnn, in place of the authors' second, COCO-trained network."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

import handzoo
from handzoo.models.contact.context_head import find_neighbours


@torch.no_grad()
def detect_neighbours(pixels: list[Tensor], device: torch.device) -> list[Tensor]:
    """Return the boxes [K, 4] in each picture."""
    model = _contact_rcnn(device)
    return [torch.cat(find_neighbours(maps)) for maps in model.detector.dense(model.encode(pixels))]


@cache
def _contact_rcnn(device: torch.device) -> Any:
    # Building a model draws random numbers, which would set a resumed run apart.
    with torch.random.fork_rng([]), torch.inference_mode(False):
        return handzoo.load("contact_rcnn", device=device)
