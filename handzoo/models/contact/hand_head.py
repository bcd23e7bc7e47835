"""The second stage: confirm, tighten and describe each proposed hand from its close-up."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from handzoo import boxes as box_ops
from handzoo.models.close_up import CROP_SIDE, CloseUpEncoder, coverage, into_window
from handzoo.models.dense import DenseMap
from handzoo.models.trunk import PATCH, WIDTH, Trunk
from handzoo.nn import contact_loss
from handzoo.scene import Hands, Regions, Scene

CONTEXT = 2.5
GRID = CROP_SIDE // PATCH
FEATURE_CHANNELS = 32
VECTOR_WIDTH = 256
MIN_MATCH_IOU = 0.2
TRAITS = ("right", "portable", "on_face")


@dataclass
class HandCloseUps:
    """Boxes are in the unit square of each crop; everything else that is scored is a logit."""

    quality: Tensor
    boxes: Tensor
    contact: Tensor
    traits: Tensor
    """[N, 3] in the order of TRAITS."""
    object_offsets: Tensor
    """[N, 4] the touched object's box, encoded against the hand's."""
    maps: Tensor
    """[N, 2, 2 grid, 2 grid] where this hand's box, and its object's box, lie in the crop."""
    tokens: Tensor
    """[N, C, grid, grid] from the encoder."""
    vectors: Tensor
    """[N, 256] from which the scores and boxes are read."""

    def __getitem__(self, rows: Tensor) -> HandCloseUps:
        return HandCloseUps(**{name: column[rows] for name, column in vars(self).items()})

    def split(self, counts: list[int]) -> list[HandCloseUps]:
        columns = (column.split(counts) for column in vars(self).values())
        return [HandCloseUps(*parts) for parts in zip(*columns, strict=True)]


@dataclass(eq=False)
class HandTargets(Hands):
    """One row per crop, in its unit square. `scores` is 0 where the crop shows no hand."""

    touched: Tensor | None = None


def match_targets(proposals: Tensor, windows: Tensor, labels: Scene) -> HandTargets:
    """Describe the labelled hand that each proposal overlaps most."""
    hands = labels.hands
    overlaps = F.pad(box_ops.iou(proposals[:, None], hands.boxes), (0, 1), value=MIN_MATCH_IOU)
    rows = overlaps.argmax(1)

    def pick(column: Tensor) -> Tensor:
        return torch.cat([column, column.new_full((1, *column.shape[1:]), torch.nan)])[rows]

    return HandTargets(
        boxes=into_window(pick(hands.boxes), windows),
        scores=(rows < len(hands)).float(),
        touched=into_window(pick(labels.touched_boxes()), windows),
        **{name: pick(hands.column(name)) for name in ("contact", "masks", *TRAITS)},
    )


def jitter(boxes: Tensor, strength: float = 1.0) -> Tensor:
    """Disturb labelled boxes, by default about as much as the first stage errs."""
    noise = torch.randn_like(boxes) * 0.12
    noise[:, 2:] += torch.randn_like(noise[:, :1]) * 0.15
    return box_ops.decode(noise * strength, boxes)


def false_alarms(proposals: Regions, labels: Scene) -> Regions:
    """Keep the proposals that miss every labelled hand, outside the ignored areas."""
    wrong = ~(box_ops.iou(proposals.boxes[:, None], labels.hands.boxes) > 0.5).any(1)
    if labels.ignore is not None:
        centres = box_ops.centres(proposals.boxes)
        wrong &= ~box_ops.contains(labels.ignore.boxes[:, None], centres).any(0)
    return proposals[wrong]


@torch.no_grad()
def training_proposals(hands: DenseMap, labels: Scene) -> Tensor:
    """Return the labelled hands, disturbed, and the first stage's worst mistakes."""
    wrong = false_alarms(hands.detect(0.0, len(labels.hands) + 2), labels)
    return torch.cat([jitter(labels.hands.boxes), wrong.boxes])


class HandReader(nn.Module):
    """Reads the hand from any encoder's `grid` x `grid` tokens of a close-up."""

    def __init__(self, encoder: nn.Module, width: int, grid: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.reduce = nn.Sequential(nn.Conv2d(width, FEATURE_CHANNELS, 1), nn.GELU())
        self.locate = nn.Conv2d(width, 2 * 4, 1)
        self.layout = nn.Linear(FEATURE_CHANNELS * grid**2, VECTOR_WIDTH)
        self.content = nn.Sequential(nn.Dropout(0.1), nn.Linear(3 * width, VECTOR_WIDTH))
        self.describe = nn.Linear(VECTOR_WIDTH, 1 + 4 + len(TRAITS))
        self.regress = nn.Sequential(
            nn.Linear(VECTOR_WIDTH + 2 * (2 * grid) ** 2, VECTOR_WIDTH // 2),
            nn.GELU(),
            nn.Linear(VECTOR_WIDTH // 2, 2 * 4),
        )

    def read(self, summary: Tensor, tokens: Tensor) -> HandCloseUps:
        features = self.reduce(tokens)
        maps = F.pixel_shuffle(self.locate(tokens), 2).float()
        # Pooling under the predicted boxes picks this hand and its object out of a busy crop.
        weights = F.avg_pool2d(maps.detach().sigmoid(), 2).flatten(2)
        pooled = weights / (weights.sum(2, keepdim=True) + 0.5) @ tokens.flatten(2).mT
        content = self.content(torch.cat([summary, pooled.flatten(1)], 1))
        vectors = F.gelu(self.layout(features.flatten(1)) + content)
        described = self.describe(vectors).float()
        offsets = self.regress(torch.cat([vectors, maps.sigmoid().flatten(1)], 1)).float()
        anchor = box_ops.grow(offsets.new_tensor([0, 0, 1, 1]), 1 / CONTEXT)
        return HandCloseUps(
            quality=described[:, 0],
            boxes=box_ops.decode(offsets[:, :4] / 4, anchor),
            contact=described[:, 1:5],
            traits=described[:, 5:],
            object_offsets=offsets[:, 4:],
            maps=maps,
            tokens=tokens,
            vectors=vectors,
        )


class HandHead(HandReader):
    def __init__(self) -> None:
        super().__init__(CloseUpEncoder(adapted_blocks=7, rank=24), WIDTH, GRID)

    def forward(self, trunk: Trunk, crops: Tensor) -> HandCloseUps:
        return self.read(*self.encoder(trunk, crops))


def hand_loss(predicted: HandCloseUps, targets: HandTargets) -> dict[str, Tensor]:
    assert targets.scores is not None and targets.touched is not None
    real = targets.scores > 0
    count = real.sum().clamp(min=1)
    boxes, wanted = predicted.boxes[real], targets.boxes[real]
    # A hand counts as found from IoU 0.5, so confidence should rise around that overlap.
    quality = torch.zeros_like(predicted.quality)
    quality[real] = ((box_ops.iou(boxes.detach(), wanted) - 0.3) / 0.4).clamp(0, 1)

    holds = targets.touched.isfinite().all(1) & real
    offsets = box_ops.encode(targets.touched[holds], targets.boxes[holds])
    offset_loss = F.smooth_l1_loss(
        predicted.object_offsets[holds], offsets, reduction="sum", beta=0.2
    )

    size = predicted.maps.shape[-1]
    maps = torch.stack([coverage(targets.boxes, size), coverage(targets.touched, size)], 1)
    maps[~real, 0] = 0
    maps[targets.column("contact")[:, 3] == 0, 1] = 0
    traits = torch.stack([targets.column(name) for name in TRAITS], 1)[real]
    return {
        "quality": 2 * F.binary_cross_entropy_with_logits(predicted.quality, quality),
        "box": 3 * generalized_box_iou_loss(boxes, wanted, reduction="sum") / count,
        "close_contact": 0.6 * contact_loss(predicted.contact, targets.column("contact")),
        "side": contact_loss(predicted.traits[real, :1], traits[:, :1]),
        "traits": 0.3 * contact_loss(predicted.traits[real, 1:], traits[:, 1:]),
        "object_box": 0.15 * offset_loss / count,
        "maps": 2 * contact_loss(predicted.maps.flatten(1), maps.flatten(1)) / size**2,
    }
