"""The Faster R-CNN that the three paper configurations build on."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

from handzoo import boxes as box_ops
from handzoo.media.pixels import Images, to_pixel_list
from handzoo.models.base import ZooModel
from handzoo.models.frame import Frame, map_by_shape
from handzoo.models.paper.proposals import BoxRules, Proposer, Sampling, Size
from handzoo.models.paper.resnet import FULL_WIDTH, RESNET101, ResNet
from handzoo.scene import Regions, Scene

BOX_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
DETECTION_NMS = 0.3
MAX_DETECTIONS = 100


@dataclass(frozen=True)
class RCNNConfig:
    min_score: float = 0.5
    min_size: int = 600
    max_size: int = 1000
    proposals: int = 300
    samples: int = 128
    """Regions that the second stage trains on, per picture."""
    anchor_sizes: tuple[int, ...] = (32, 64, 128, 256, 512)
    blocks: tuple[int, ...] = RESNET101
    width: int = FULL_WIDTH
    """The stem's channels. All other layers are in proportion."""
    stride_first: bool = False
    """Strides on each block's first convolution, as in Caffe, and not on its second."""

    def __post_init__(self) -> None:
        for name in ("min_size", "max_size", "proposals", "samples", "width"):
            if not _are_counts((getattr(self, name),)):
                raise ValueError(f"{name} must be a whole number above 0")
        if not _are_counts(self.blocks) or len(self.blocks) != len(RESNET101):
            raise ValueError(f"blocks must be four counts, such as {list(RESNET101)}")
        if not _are_counts(self.anchor_sizes):
            raise ValueError("anchor_sizes must be a list of sizes in pixels")
        if self.width % 8:
            raise ValueError(f"width must be a multiple of 8, got {self.width}")


def _are_counts(values: object) -> bool:
    listed = values if isinstance(values, tuple) else ()
    return bool(listed) and all(isinstance(n, int) and n > 0 for n in listed)


@dataclass
class Features(Frame):
    """A Frame whose `pixels` are the resized picture, in which both stages work."""

    maps: list[Tensor]
    """[1, C, h, w] for each level. `tokens` is the first."""
    scale: Tensor
    """[4] factors from a box in the source to a box in the resized picture."""
    objects: Tensor | None = None
    """Boxes from outside the network, in the source's pixels."""

    @property
    def size(self) -> Size:
        return self.pixels.shape[2], self.pixels.shape[1]

    def in_source(self, boxes: Tensor) -> Tensor:
        return box_ops.clip(boxes / self.scale, self.width, self.height)


@dataclass(eq=False)
class Matches(Regions):
    """Detections, or training examples that lie on a label. `boxes` are in resized pixels."""

    proposals: Tensor = field(kw_only=True)
    vectors: Tensor = field(kw_only=True)
    """The second stage's description of each proposal."""
    rows: Tensor = field(kw_only=True)
    """A detection's row among the proposals, or an example's among the labels."""


class PaperRCNN(ZooModel):
    kinds: ClassVar[tuple[str, ...]]
    """The Scene parts that it detects, in the order of the classes after the background."""
    bgr_mean: ClassVar[tuple[float, ...]] = (103.530, 116.280, 123.675)
    pad_multiple: ClassVar[int] = 1
    rules: ClassVar[BoxRules] = BoxRules()
    candidates: ClassVar[int] = 6000
    """Anchors of each level that reach NMS. Training takes twice as many."""
    training_proposals: ClassVar[int] = 2000
    smooth_l1_betas: ClassVar[tuple[float, float]] = (1 / 9, 1.0)
    """Of the first stage's and the second stage's box loss."""
    proposer: Proposer

    def __init__(self, config: Any, *, vector_widths: int) -> None:
        """A region's vector has `vector_widths` times the stem's channels."""
        super().__init__(config)
        self.resnet = ResNet(self.config.blocks, self.config.width, self.config.stride_first)
        self.predictor = FastRCNNPredictor(vector_widths * self.config.width, len(self.kinds) + 1)
        for layer, deviation in (
            (self.predictor.cls_score, 0.01),
            (self.predictor.bbox_pred, 1e-3),
        ):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    @abstractmethod
    def resize(self, pixels: Tensor, training: bool) -> tuple[Tensor, tuple[float, float]]:
        """Return the network's RGB picture, and its scale along x and y."""

    @abstractmethod
    def feature_maps(self, batch: Tensor) -> list[Tensor]: ...

    @abstractmethod
    def describe(self, features: Features, boxes: Tensor) -> Tensor:
        """Return the second stage's vector for each box."""

    @abstractmethod
    def scene(self, features: Features, found: dict[str, Matches]) -> Scene:
        """Add the model's own predictions to the detections of each kind."""

    @abstractmethod
    def hand_loss(self, features: Features, hands: Matches, labels: Scene) -> dict[str, Tensor]:
        """Return the losses of the model's own heads. `labels` are in the source's pixels."""

    def encode(self, images: Images, *, training: bool = False) -> list[Features]:
        """Pictures share a pass only if they pad to one size, since padding changes results."""
        pixels = to_pixel_list(images)
        resized = [self.resize(picture, training) for picture in pixels]

        def levels(batch: Tensor) -> list[tuple[Tensor, ...]]:
            maps = [level.float().split(1) for level in self.feature_maps(batch)]
            return list(zip(*maps, strict=True))

        all_maps = map_by_shape(levels, [self._normalised(picture) for picture, _ in resized])
        return [
            Features(
                tokens=maps[0][0],
                pixels=picture.to(self.device),
                width=source.shape[2],
                height=source.shape[1],
                maps=list(maps),
                scale=maps[0].new_tensor(scale * 2),
            )
            for maps, (picture, scale), source in zip(all_maps, resized, pixels, strict=True)
        ]

    def _normalised(self, picture: Tensor) -> Tensor:
        bgr = picture.to(self.device).flip(0).float()
        bgr = bgr - bgr.new_tensor(self.bgr_mean)[:, None, None]
        # A sliver must still fill one cell of the map.
        below, right = (max(-side % self.pad_multiple, 16 - side) for side in bgr.shape[1:])
        return F.pad(bgr, (0, right, 0, below))

    def propose(self, features: Features) -> Tensor:
        scores = self.proposer(features.maps, self.rules)
        proposals: Tensor = scores.propose(features.size, self.candidates, self.config.proposals)
        return proposals

    def detect(self, features: Features) -> dict[str, Matches]:
        proposals = self.propose(features)
        vectors = self.describe(features, proposals)
        logits, deltas = self._predict(vectors)
        scores = logits.softmax(1)[:, 1:]
        rows, kinds = (scores > self.min_score).nonzero().unbind(1)
        origins = proposals[rows]
        boxes = self.rules.decode(deltas[rows, kinds], origins, BOX_WEIGHTS, features.size)
        found = Matches(
            boxes, scores[rows, kinds], proposals=origins, vectors=vectors[rows], rows=rows
        )
        kept = self.rules.suppress(boxes, scores[rows, kinds], kinds, DETECTION_NMS)
        kept = kept[:MAX_DETECTIONS]
        return {name: found[kept[kinds[kept] == kind]] for kind, name in enumerate(self.kinds)}

    def _predict(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits, and box deltas [N, kinds, 4]."""
        logits, deltas = self.predictor(vectors)
        return logits.float(), deltas.float().unflatten(1, (-1, 4))[:, 1:]

    def analyse(self, frames: list[Features]) -> list[Scene]:
        return [self.scene(features, self.detect(features)) for features in frames]

    def forward(self, images: Images, **options: Any) -> list[Scene]:
        if not (pixels := to_pixel_list(images)):
            return []
        scenes = self.analyse(self.encode(pixels, **options))
        return [replace(scene, image=image) for scene, image in zip(scenes, pixels, strict=True)]

    def loss(self, images: Images, targets: Sequence[Scene], **options: Any) -> dict[str, Tensor]:
        """Each term is a mean over the pictures."""
        if len(images) != len(targets):
            raise ValueError(f"got {len(images)} images and {len(targets)} targets")
        terms = defaultdict(list)
        frames = self.encode(images, training=True, **options)
        for features, target in zip(frames, targets, strict=True):
            labels = target.resized(features.width, features.height).to(self.device)
            losses, hands = self._detection_loss(features, labels)
            for name, value in (losses | self.hand_loss(features, hands, labels)).items():
                terms[name].append(value)
        return {name: torch.stack(values).mean() for name, values in terms.items()}

    def prepare_for_training(self, photos: Sequence[Scene]) -> None:
        """Give a new model its starting weights. Narrower ResNets have none, and stay random."""
        if self.config.width == FULL_WIDTH:
            self.resnet.load_imagenet()

    def _detection_loss(
        self, features: Features, labels: Scene
    ) -> tuple[dict[str, Tensor], Matches]:
        def boxes_of(part: str) -> Tensor:
            return (getattr(labels, part) or Regions()).boxes.to(self.device) * features.scale

        parts = [self.rules.clip(boxes_of(kind), features.size) for kind in self.kinds]
        rows = [(box_ops.areas(part) > 0).nonzero()[:, 0] for part in parts]
        wanted = torch.cat([part[usable] for part, usable in zip(parts, rows, strict=True)])
        kinds = torch.cat([torch.full_like(usable, kind) for kind, usable in enumerate(rows)])

        scores = self.proposer(features.maps, self.rules)
        proposed = scores.propose(features.size, 2 * self.candidates, self.training_proposals)
        proposed = torch.cat([proposed, wanted])
        sampling = Sampling(0.5, 0.5, self.config.samples, 0.25)
        positive, matched, negative = sampling(proposed, wanted, boxes_of("ignore"))
        vectors = self.describe(features, proposed[torch.cat([positive, negative])])
        logits, deltas = self._predict(vectors)

        classes = F.pad(kinds[matched] + 1, (0, len(negative)))
        targets = self.rules.encode(wanted[matched], proposed[positive], BOX_WEIGHTS)
        deltas = deltas[torch.arange(len(positive)), kinds[matched]]
        first_beta, beta = self.smooth_l1_betas
        count = max(1, len(classes))
        losses = {
            "rpn": scores.loss(wanted, boxes_of("ignore"), first_beta),
            "class": F.cross_entropy(logits, classes, reduction="sum") / count,
            "box": F.smooth_l1_loss(deltas, targets, reduction="sum", beta=beta) / count,
        }
        examples = Matches(
            wanted[matched],
            proposals=proposed[positive],
            vectors=vectors[: len(positive)],
            rows=torch.cat(rows)[matched],
        )
        return losses, examples[kinds[matched] == self.kinds.index("hands")]
