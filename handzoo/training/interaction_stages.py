"""The stages that train the interaction detector on top of a finished hand detector."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor
from tqdm import tqdm

from handzoo.models.contact.detector import MIN_SCORE, HandDetector
from handzoo.models.contact.hand_head import jitter
from handzoo.models.intertracker.hand_context import HandContext
from handzoo.models.intertracker.interaction import InteractionDetector
from handzoo.models.intertracker.links import LinkScorer, link_loss
from handzoo.training.loop import Stage, adamw
from handzoo.training.views import ViewCache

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
    """Return each photo's link examples, from a view that no other stage has trained on."""
    examples = []
    holding = [photo for photo, labels in enumerate(views.photos) if labels.objects]
    for photo in tqdm(
        holding[:: len(holding) // MAX_LINK_PHOTOS + 1], "link examples", mininterval=2
    ):
        frame, labels = views.get(photo, views.count + 1)
        (found,) = detector(views.trunk, [frame], MIN_SCORE)
        examples.append(interaction.link_examples(frame, found, labels))
    return [example for example in examples if len(example[1])]


def link_stage(
    scorer: LinkScorer, examples: list[tuple[Tensor, Tensor]], epochs: float
) -> Stage[tuple[Tensor, Tensor]]:
    def loss(batch: list[tuple[Tensor, Tensor]], epoch: int) -> dict[str, Tensor]:
        measures, overlaps = (torch.cat(column) for column in zip(*batch, strict=True))
        return {"links": link_loss(scorer(measures), overlaps)}

    return Stage(
        "links", scorer, examples, loss, adamw(scorer.parameters(), 1e-2), epochs, batch=16
    )
