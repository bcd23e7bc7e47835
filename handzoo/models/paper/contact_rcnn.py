"""contact_rcnn_r101: ContactHands' Mask R-CNN R101-FPN with the contact head."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, roi_align
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool
from torchvision.ops.poolers import LevelMapper

from handzoo import boxes as box_ops
from handzoo.media.pixels import Images, to_pixel_list
from handzoo.models.close_up import into_window
from handzoo.models.contact.mask_head import mask_loss
from handzoo.models.contact.model import boxes_per_frame
from handzoo.models.paper.neighbours import detect_neighbours
from handzoo.models.paper.proposals import Proposer, centred_anchors
from handzoo.models.paper.rcnn import Features, Matches, PaperRCNN, RCNNConfig
from handzoo.models.paper.resize import fitting_scale, opencv_resize_bytes, pillow_resize, scales
from handzoo.nn import ContactHead, contact_loss
from handzoo.scene import MASK_SIZE, Hands, Scene

STRIDES = (4, 8, 16, 32, 64)
ROI_SIZE = 7
# 640 to 800 pixels in steps of 32.
TRAINING_SHARES = (0.8, 0.84, 0.88, 0.92, 0.96, 1.0)
PAIRS_AT_ONCE = 1024


@dataclass(frozen=True)
class ContactR101Config(RCNNConfig):
    min_score: float = 0.7
    min_size: int = 800
    max_size: int = 1333
    proposals: int = 1000
    samples: int = 512
    demo_width: int | None = None
    """Resize to this width as the authors' demo does, with 720, and not as their evaluation."""
    affinity: bool = True
    spatial: bool = True
    masks: bool = True
    authors_loss: bool = True
    """The contact loss of the authors' code; False gives the paper's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.anchor_sizes) != len(STRIDES):
            raise ValueError(f"anchor_sizes needs one size for each of {len(STRIDES)} levels")


class Detectron2Scene(Scene):
    def paste_masks(self) -> Tensor:
        """As Detectron2 pastes them: a mask fades to 0 beyond its outer cells."""
        hands = self.hands
        if hands.masks is not None:
            boxes = box_ops.grow(hands.boxes, (MASK_SIZE + 2) / MASK_SIZE)
            hands = Hands(boxes, masks=F.pad(hands.masks, (1,) * 4))
        return Scene(self.width, self.height, hands).paste_masks()


class ContactRCNNR101(PaperRCNN):
    name = "contact_rcnn_r101"
    Config = ContactR101Config
    config: ContactR101Config
    kinds = ("hands",)
    pad_multiple = 32
    candidates = 1000
    training_proposals = 1000
    smooth_l1_betas = (0.0, 0.0)

    def __init__(self, config: ContactR101Config | None = None) -> None:
        super().__init__(config, vector_widths=16)
        channels = 4 * self.config.width
        self.fpn = FeaturePyramidNetwork(
            [channels * n for n in (1, 2, 4, 8)], channels, LastLevelMaxPool()
        )
        anchors = torch.stack([centred_anchors([size]) for size in self.config.anchor_sizes])
        self.proposer = Proposer(channels, channels, anchors, STRIDES)
        self.box_head = TwoMLPHead(channels * ROI_SIZE**2, 4 * channels)
        self.mask_head = MaskRCNNHeads(channels, [channels] * 4, 1)
        self.mask_predictor = MaskRCNNPredictor(channels, channels, 1)
        torch.nn.init.normal_(self.mask_predictor.mask_fcn_logits.weight, std=1e-3)
        self.contact = ContactHead(
            channels,
            hidden=4 * channels,
            projection=channels,
            affinity=self.config.affinity,
            spatial=self.config.spatial,
        )

    def prepare_for_training(self, photos: Sequence[Scene]) -> None:
        super().prepare_for_training(photos)
        # A mask head that no label trains must not report its random output.
        if not any(photo.hands.column("masks").isfinite().any() for photo in photos):
            self.config = replace(self.config, masks=False)

    def resize(self, pixels: Tensor, training: bool) -> tuple[Tensor, tuple[float, float]]:
        _, height, width = pixels.shape
        if (wanted := self.config.demo_width) and not training:
            resized = opencv_resize_bytes(pixels, wanted, max(1, int(height * wanted / width)))
        else:
            short = round(
                self.config.min_size * (random.choice(TRAINING_SHARES) if training else 1)
            )
            resized = pillow_resize(pixels, fitting_scale(pixels, short, self.config.max_size))
        return resized, scales(pixels, resized)

    def encode(
        self, images: Images, *, training: bool = False, objects: Any = None
    ) -> list[Features]:
        """`objects` are the boxes that hands are paired with; by default contact_rcnn finds them.

        Give a [K, 4] array for each picture, or a detector: a function from float RGB pictures
        to such arrays, or to torchvision's dictionaries.
        """
        pixels = to_pixel_list(images)
        if objects is None:
            objects = detect_neighbours(pixels, self.device)
        elif callable(objects):
            with torch.no_grad():
                found = objects([picture.to(self.device) / 255 for picture in pixels])
            objects = [each["boxes"] if isinstance(each, dict) else each for each in found]
        frames = super().encode(pixels, training=training)
        for features, boxes in zip(
            frames, boxes_per_frame("objects", objects, [*frames]), strict=True
        ):
            features.objects = boxes
        return frames

    def feature_maps(self, batch: Tensor) -> list[Tensor]:
        layers = self.resnet(batch)
        layers.append(self.resnet.layer4(layers[-1]))
        return list(self.fpn({str(n): layer for n, layer in enumerate(layers)}).values())

    def describe(self, features: Features, boxes: Tensor) -> Tensor:
        vectors: Tensor = self.box_head(_pool(features, boxes, ROI_SIZE))
        return vectors

    def scene(self, features: Features, found: dict[str, Matches]) -> Scene:
        boxes = found["hands"].boxes
        hands = Hands(
            features.in_source(boxes),
            found["hands"].scores,
            contact=self._contact_logits(features, boxes).sigmoid(),
            masks=self._mask_logits(features, boxes).sigmoid() if self.config.masks else None,
        )
        return Detectron2Scene(features.width, features.height, hands)

    def hand_loss(self, features: Features, hands: Matches, labels: Scene) -> dict[str, Tensor]:
        wanted = labels.hands[hands.rows]
        logits = self._contact_logits(features, hands.proposals)
        authors = self.config.authors_loss
        losses = {"contact": contact_loss(logits, wanted.column("contact"), authors=authors)}
        if self.config.masks:
            masks = _masks_under(hands.proposals / features.scale, wanted)
            losses["mask"] = mask_loss(self._mask_logits(features, hands.proposals), masks)
        return losses

    def _contact_logits(self, features: Features, hands: Tensor) -> Tensor:
        assert features.objects is not None
        objects = features.objects * features.scale
        logits = []
        for group in hands.split(max(1, PAIRS_AT_ONCE // max(1, len(objects)))):
            unions = box_ops.union(group[:, None], objects).flatten(0, 1)
            rows = torch.arange(len(group), device=hands.device).repeat_interleave(len(objects))
            pooled = (_pool(features, boxes, ROI_SIZE) for boxes in (group, unions))
            logits.append(self.contact(*pooled, rows))
        return torch.cat(logits).float()

    def _mask_logits(self, features: Features, hands: Tensor) -> Tensor:
        logits: Tensor = self.mask_predictor(self.mask_head(_pool(features, hands, MASK_SIZE // 2)))
        return logits[:, 0].float()


def _pool(features: Features, boxes: Tensor, size: int) -> Tensor:
    """MultiScaleRoIAlign, but with the half-pixel shift that it lacks."""
    levels = LevelMapper(2, 5)([boxes])
    pooled = boxes.new_zeros(len(boxes), features.maps[0].shape[1], size, size)
    for level in levels.unique().tolist():
        rows = levels == level
        scale = 1 / STRIDES[level]
        pooled[rows] = roi_align(features.maps[level], [boxes[rows]], size, scale, 0, True)
    return pooled


def _masks_under(proposals: Tensor, labels: Hands) -> Tensor:
    """Redraw each label's mask, which spans its own box, over a proposal."""
    masks = labels.column("masks")
    windows = into_window(proposals, labels.boxes) * MASK_SIZE + 1
    regions = torch.cat([torch.arange(len(masks), device=masks.device)[:, None], windows], 1)
    redrawn: Tensor = roi_align(F.pad(masks, (1,) * 4)[:, None], regions, MASK_SIZE, 1.0, 0, True)
    return (redrawn[:, 0] >= 0.5).float().masked_fill(masks[:, :1, :1].isnan(), torch.nan)
