"""The second stage for faces: confirm and tighten each proposal from its close-up."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss, nms

from handzoo import boxes as box_ops
from handzoo.models.close_up import (
    CROP_SIDE,
    CloseUpEncoder,
    coverage,
    into_window,
    out_of_window,
    windows_around,
)
from handzoo.models.dense import DenseMap
from handzoo.models.frame import Frame
from handzoo.models.trunk import PATCH, WIDTH, Trunk
from handzoo.nn import contact_loss
from handzoo.scene import People, Scene

CONTEXT = 2.0
MAP_SIDE = 2 * CROP_SIDE // PATCH
MIN_PROPOSAL_SCORE = 0.1
MAX_FACES = 300
MIN_MATCH_IOU = 0.2
DUPLICATE_IOU = 0.35


@dataclass
class FaceCloseUps:
    """Boxes are in the unit square of each crop."""

    quality: Tensor
    boxes: Tensor
    maps: Tensor
    """[N, 3, 16, 16] logits of this face, of any hand, and of a hand that touches a face."""
    tokens: Tensor


@dataclass(eq=False)
class FaceTargets(People):
    """One row per crop. `scores` is 1 for a face, 0 for none, and NaN for a body's crop."""

    maps: Tensor | None = None


class FaceHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Shaped like the hand head's, whose adapters are its starting point.
        self.encoder = CloseUpEncoder(adapted_blocks=7, rank=24)
        self.locate = nn.Conv2d(WIDTH, 3 * 4, 1)
        self.describe = nn.Sequential(
            nn.Linear(2 * WIDTH + MAP_SIDE**2, 128), nn.GELU(), nn.Linear(128, 1 + 4)
        )

    def forward(self, trunk: Trunk, crops: Tensor) -> FaceCloseUps:
        summary, tokens = self.encoder(trunk, crops)
        maps = F.pixel_shuffle(self.locate(tokens), 2).float()
        middle = tokens[..., 2:-2, 2:-2].mean((2, 3))
        outline = maps[:, 0].sigmoid().flatten(1)
        described = self.describe(torch.cat([summary, middle, outline], 1)).float()
        anchor = box_ops.grow(described.new_tensor([0, 0, 1, 1]), 1 / CONTEXT)
        boxes = box_ops.decode(described[:, 1:] / 4, anchor)
        return FaceCloseUps(described[:, 0], boxes, maps, tokens)

    def find(self, trunk: Trunk, frame: Frame, faces: DenseMap) -> People:
        """Return every face, however unlikely, scored by the geometric mean of both stages."""
        proposals = faces.detect(MIN_PROPOSAL_SCORE, MAX_FACES)
        windows = windows_around(proposals.boxes, CONTEXT)
        close_ups = self(trunk, frame.crop(windows, CROP_SIDE))
        # The two stages err independently, so their mean is closer than either.
        boxes = proposals.boxes.lerp(out_of_window(close_ups.boxes, windows), 0.5)
        scores = (proposals.scores * close_ups.quality.sigmoid()).sqrt()
        found = People(box_ops.clip(boxes, frame.width, frame.height), scores)
        return found[nms(boxes, scores, DUPLICATE_IOU)]


def touch_of(people: People) -> Tensor:
    """Return the touch column, with NaN throughout if it is absent."""
    return (
        people.boxes.new_full((len(people),), torch.nan) if people.touch is None else people.touch
    )


def face_targets(proposals: Tensor, labels: Scene) -> FaceTargets:
    """Describe the labelled face that each proposal overlaps most, and the hands around it."""
    faces, windows = labels.faces or People(), windows_around(proposals, CONTEXT)
    overlaps = F.pad(box_ops.iou(proposals[:, None], faces.boxes), (0, 1), value=MIN_MATCH_IOU)
    rows = overlaps.argmax(1)
    boxes = into_window(F.pad(faces.boxes, (0, 0, 0, 1), value=torch.nan)[rows], windows)

    hands = into_window(labels.hands.boxes, windows[:, None])
    each_hand = coverage(hands.flatten(0, 1), MAP_SIDE).view(*hands.shape[:2], MAP_SIDE, MAP_SIDE)
    on_face = labels.hands.column("on_face")[:, None, None]
    touching = torch.where(each_hand > 0, each_hand * on_face, 0)
    maps = [coverage(boxes, MAP_SIDE).nan_to_num(), each_hand.sum(1), touching.sum(1)]
    return FaceTargets(
        boxes,
        scores=(rows < len(faces)).float(),
        touch=F.pad(touch_of(faces), (0, 1))[rows],
        maps=torch.stack(maps, 1).clamp(max=1),
    )


def face_loss(predicted: FaceCloseUps, targets: FaceTargets) -> dict[str, Tensor]:
    assert targets.scores is not None and targets.maps is not None
    real = targets.scores > 0
    boxes, wanted = predicted.boxes[real], targets.boxes[real]
    quality = targets.scores.clone()
    quality[real] = ((box_ops.iou(boxes.detach(), wanted) - 0.25) / 0.35).clamp(0, 1)
    box = generalized_box_iou_loss(boxes, wanted, reduction="sum") / real.sum().clamp(min=1)
    maps = contact_loss(predicted.maps.flatten(1), targets.maps.flatten(1)) / MAP_SIDE**2
    return {
        "face_quality": contact_loss(predicted.quality[:, None], quality[:, None]),
        "face_box": 2 * box,
        "face_maps": 3 * maps,
    }
