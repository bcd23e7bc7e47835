"""Hand masks from SAM 2.1, since the photos have boxes only."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.utils import make_grid

from handzoo.models.trunk import normalise
from handzoo.scene import MASK_SIZE

REPO = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
INPUT_SIDE = 1024
# The teacher's input has a fixed size, so many hands share one pass as tiles of a mosaic.
TILES_PER_ROW = 5
TILES = TILES_PER_ROW**2
TILE_SIDE = INPUT_SIDE // TILES_PER_ROW
TILE_CONTEXT = 1.6
MIN_CONFIDENCE = 0.7


def load_teacher(device: str, dtype: torch.dtype) -> Any:
    from transformers import Sam2Model

    teacher: Any = Sam2Model.from_pretrained(REPO, revision=REVISION, dtype=dtype)
    return teacher.to(device).eval()


@torch.no_grad()
def segment(teacher: Any, tiles: Tensor, boxes: Tensor) -> Tensor:
    """Return masks [N, 28, 28] of `boxes`, given in each tile's unit square; NaN where unsure."""
    mosaic = make_grid(tiles, TILES_PER_ROW, padding=0)
    mosaic = F.pad(mosaic, (0, INPUT_SIDE - mosaic.shape[2], 0, INPUT_SIDE - mosaic.shape[1]))
    number = torch.arange(len(tiles), device=tiles.device)
    corners = torch.stack([number % TILES_PER_ROW, number // TILES_PER_ROW], 1).tile(2)
    prompts = (boxes + corners) * TILE_SIDE
    output = teacher(
        pixel_values=normalise(mosaic[None]).to(teacher.dtype),
        input_boxes=prompts[None],
        multimask_output=False,
    )
    logits = output.pred_masks[0].float()
    regions = torch.cat([number[:, None], prompts], 1)
    masks: Tensor = roi_align(logits, regions, MASK_SIZE, logits.shape[-1] / INPUT_SIDE, 2, True)
    unsure = output.iou_scores[0, :, 0] < MIN_CONFIDENCE
    return masks[:, 0].sigmoid().masked_fill(unsure[:, None, None], torch.nan)
