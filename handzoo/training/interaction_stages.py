"""The stages that train the interaction detector on top of a finished hand detector."""

from __future__ import annotations

import random
from dataclasses import replace

import torch
from torch import Tensor
from tqdm import tqdm

from handzoo import boxes as box_ops
from handzoo.media.photos import read_photo
from handzoo.models.contact.detector import HandDetector
from handzoo.models.contact.findings import MIN_SCORE
from handzoo.models.contact.hand_head import jitter
from handzoo.models.frame import Frame, encode
from handzoo.models.intertracker.hand_context import HandContext
from handzoo.models.intertracker.interaction import InteractionDetector
from handzoo.models.intertracker.links import LinkScorer, link_loss
from handzoo.scene import Scene
from handzoo.training.loop import Stage, adamw
from handzoo.training.views import View, ViewCache

MAX_LINK_PHOTOS = 700


def branch_stage(context: HandContext, views: ViewCache, epochs: float) -> Stage[int]:
    def loss(photos: list[int], epoch: int) -> dict[str, Tensor]:
        frames, labels = zip(*(views.in_turn(photo, epoch) for photo in photos), strict=True)
        disturbed = [
            replace(each, hands=replace(each.hands, boxes=jitter(each.hands.boxes, 0.5)))
            for each in labels
        ]
        return context.loss(frames, disturbed)

    photos = [photo for photo, labels in enumerate(views.photos) if len(labels.hands)]
    optimizer = adamw(context.parameters(), 1.5e-3, decay=0.1)
    return Stage("branches", context, photos, loss, optimizer, epochs, batch=16)


@torch.no_grad()
def collect_links(
    detector: HandDetector, interaction: InteractionDetector, views: ViewCache
) -> list[tuple[Tensor, Tensor]]:
    """Return link examples from views that no other stage has trained on."""
    examples = []
    holding = [
        photo
        for photo, labels in enumerate(views.photos)
        if labels.touched_boxes().isfinite().any()
    ]
    chosen = holding[:: len(holding) // MAX_LINK_PHOTOS + 1]
    for photo in tqdm(chosen, "link examples", mininterval=2):
        for frame, labels in (views.get(photo, views.count + 1), _close_view(views, photo)):
            (found,) = detector(views.trunk, [frame], MIN_SCORE)
            examples.append(interaction.link_examples(frame, found, labels))
    return [example for example in examples if len(example[1])]


def _close_view(views: ViewCache, photo: int) -> tuple[Frame, Scene]:
    """Zoom in on the largest hand that touches something, as videos of handwork do.

    Few photos show a hand that large, or an object that fills the picture.
    """
    labels, rng = views.photos[photo], random.Random(views.key(photo))
    hands = labels.hands.boxes[labels.touched_boxes().isfinite().all(1)]
    hand = hands[box_ops.areas(hands).argmax()]
    size = box_ops.sizes(hand).max() * rng.uniform(1.6, 4) * torch.tensor([1.6, 1])
    shift = torch.tensor([rng.uniform(-0.2, 0.2), rng.uniform(-0.2, 0.2)]) * size
    window = box_ops.from_centres(box_ops.centres(hand) + shift, size.clamp(min=8))
    x1, y1, x2, y2 = box_ops.clip(window, labels.width, labels.height).int().tolist()
    view = View((x1, y1, x2, y2))
    (frame,) = encode(views.trunk, [view.of_pixels(read_photo(str(labels.source)))])
    return frame, view.of_labels(labels, min_visible=0.02).to(frame.tokens.device)


def link_stage(
    scorer: LinkScorer, examples: list[tuple[Tensor, Tensor]], epochs: float
) -> Stage[tuple[Tensor, Tensor]]:
    def loss(batch: list[tuple[Tensor, Tensor]], epoch: int) -> dict[str, Tensor]:
        measures, overlaps = (torch.cat(column) for column in zip(*batch, strict=True))
        return {"links": link_loss(scorer(measures), overlaps)}

    return Stage(
        "links", scorer, examples, loss, adamw(scorer.parameters(), 1e-2), epochs, batch=16
    )
