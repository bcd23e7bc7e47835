"""doh_detector: the 100DOH hand-object detector (Shan et al., 2020), quirks included."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from handzoo import boxes as box_ops
from handzoo.models.paper.layer3 import STRIDE, ChoosingHands, Layer3RCNN, four_states
from handzoo.models.paper.proposals import BoxRules, Size
from handzoo.models.paper.rcnn import Features, Matches, RCNNConfig
from handzoo.models.paper.resize import fitting_scale, opencv_resize_floats
from handzoo.nn import contact_loss
from handzoo.scene import Regions, Scene

# The three aspect ratios of a 16-pixel square, rounded before they are scaled.
ANCHOR_SHAPES = ((23, 12), (16, 16), (11, 22))
CONTEXT = 1.6
DIRECTION_LENGTH = 0.1
PIXELS_PER_MAGNITUDE = 1000
HEAD_WEIGHT = 0.1


@dataclass(frozen=True)
class DohConfig(RCNNConfig):
    anchor_sizes: tuple[int, ...] = (128, 256, 512, 1024)


@dataclass(eq=False)
class PointingHands(ChoosingHands):
    offsets: Tensor = field(default_factory=lambda: torch.zeros(0, 3))
    """[N, 3] the object's distance in thousands of pixels, then its direction with length 0.1."""

    def rank(self, objects: Regions) -> Tensor:
        """The nearer an object's centre is to where a hand points, the better."""
        reach = self.offsets[:, :1] * PIXELS_PER_MAGNITUDE / DIRECTION_LENGTH
        targets = box_ops.centres(self.boxes) + reach * self.offsets[:, 1:]
        distances = (targets[:, None] - box_ops.centres(objects.boxes)).norm(dim=2)
        return 1 / (1 + distances / box_ops.sizes(self.boxes).amax(1, keepdim=True).clamp(min=1))


class InclusiveBoxes(BoxRules):
    """x2 and y2 name the last pixel inside. Decoding never takes the added 1 off again."""

    max_log_ratio = math.inf

    def edges(self, boxes: Tensor) -> Tensor:
        return boxes + boxes.new_tensor([0, 0, 1, 1])

    def clip(self, boxes: Tensor, size: Size) -> Tensor:
        return box_ops.clip(boxes, size[0] - 1, size[1] - 1)


class DohDetector(Layer3RCNN):
    name = "doh_detector"
    Config = DohConfig
    config: DohConfig
    rules = InclusiveBoxes()
    half_pixel_shift = False

    def __init__(self, config: DohConfig | None = None) -> None:
        super().__init__(config)
        self.resnet.maxpool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.state = nn.Sequential(
            nn.Linear(self.vector_channels, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 5)
        )
        self.offset = nn.Linear(self.vector_channels, 3)
        self.side = nn.Linear(self.vector_channels, 1)

    def cell_anchors(self) -> Tensor:
        scales = torch.tensor(self.config.anchor_sizes)[:, None] / STRIDE
        shapes = (torch.tensor(ANCHOR_SHAPES)[:, None] * scales).flatten(0, 1)
        return box_ops.from_centres(torch.tensor((STRIDE - 1) / 2), shapes - 1)

    def resize(self, pixels: Tensor, training: bool) -> tuple[Tensor, tuple[float, float]]:
        longest = math.inf if training else self.config.max_size
        scale = fitting_scale(pixels, self.config.min_size, longest)
        return opencv_resize_floats(pixels, scale), (scale, scale)

    def propose(self, features: Features) -> Tensor:
        # The authors pad a short list with zero boxes and score them; NMS leaves one at most.
        return F.pad(super().propose(features), (0, 0, 0, 1))[: self.config.proposals]

    def hands(self, features: Features, found: Matches) -> PointingHands:
        states, offsets, right = self._read(features, found)
        return PointingHands(
            features.in_source(found.boxes),
            found.scores,
            **four_states(states),
            right=right.sigmoid(),
            offsets=offsets,
        )

    def hand_loss(self, features: Features, hands: Matches, labels: Scene) -> dict[str, Tensor]:
        states, offsets, right = self._read(features, hands)
        wanted = labels.hands[hands.rows]
        towards = box_ops.centres(labels.touched_boxes()[hands.rows]) - box_ops.centres(
            wanted.boxes
        )
        # As in the authors' code, the target's direction has length 1, and the prediction's 0.1.
        magnitudes = towards.norm(dim=1, keepdim=True) / PIXELS_PER_MAGNITUDE
        targets = torch.cat([magnitudes, F.normalize(towards)], 1)
        linked, known = targets.isfinite().all(1), wanted.five_states()
        misplaced = F.mse_loss(offsets[linked], targets[linked], reduction="sum")
        wrong = F.cross_entropy(states, known, ignore_index=-1, reduction="sum")
        losses = {
            "state": wrong / (known >= 0).sum().clamp(min=1),
            "offset": misplaced / (linked.sum() * 3).clamp(min=1),
            "side": contact_loss(right[:, None], wanted.column("right")[:, None]),
        }
        return {name: HEAD_WEIGHT * value for name, value in losses.items()}

    def _read(self, features: Features, hands: Matches) -> tuple[Tensor, Tensor, Tensor]:
        """Return state logits, offsets and side logits. Only hands need the second pooling."""
        start, end = box_ops.grow(hands.proposals, CONTEXT).split(2, 1)
        # The authors clamp x to the height and y to the width, and their weights learnt that.
        swapped = end.new_tensor(features.size[::-1])
        context = self.describe(features, torch.cat([start.clamp(min=0), end.minimum(swapped)], 1))
        magnitudes, directions = self.offset(context).float().split([1, 2], 1)
        offsets = torch.cat([magnitudes, DIRECTION_LENGTH * F.normalize(directions)], 1)
        return self.state(context).float(), offsets, self.side(hands.vectors)[:, 0].float()
