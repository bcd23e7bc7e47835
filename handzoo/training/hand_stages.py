"""The stages that train the shared hand detector, each on cached views of the photos."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from handzoo.models.close_up import CROP_SIDE
from handzoo.models.contact.context_head import ContextHead, Pairing, find_neighbours
from handzoo.models.contact.hand_head import HandHead, hand_loss, jitter
from handzoo.models.dense import DenseDetector, dense_loss
from handzoo.nn import contact_loss
from handzoo.training.hand_crops import Proposal, ProposalPool, augmented_crops
from handzoo.training.loop import Stage, adamw
from handzoo.training.views import ViewCache


def dense_stage(name: str, dense: DenseDetector, views: ViewCache, epochs: float) -> Stage[int]:
    def loss(photos: list[int], epoch: int) -> dict[str, Tensor]:
        frames, labels = zip(*(views.in_turn(photo, epoch) for photo in photos), strict=True)
        return dense_loss(dense(frames), labels)

    optimizer = adamw(dense.parameters(), 2e-3, decay=0.1)
    return Stage(name, dense, range(len(views)), loss, optimizer, epochs, batch=8)


def hand_stage(
    head: HandHead, views: ViewCache, alarms: list[Tensor], epochs: float
) -> Stage[Proposal | None]:
    pool = ProposalPool(views, alarms, alarm_share=0.5)

    def loss(batch: list[Proposal | None], epoch: int) -> dict[str, Tensor]:
        crops, targets, _ = augmented_crops(views, pool.draw(batch), CROP_SIDE)
        return hand_loss(head(views.trunk, crops), targets)

    optimizer = adamw(head.encoder.parameters(), 2e-3, decay=0.02)
    readers = [p for name, p in head.named_parameters() if not name.startswith("encoder")]
    optimizer.add_param_group({"params": readers, "lr": 6e-4, "weight_decay": 0.05})
    return Stage("hand", head, pool.items, loss, optimizer, epochs, batch=32)


def remembered_neighbours(
    dense: DenseDetector, views: ViewCache
) -> Callable[[int, int], list[Tensor]]:
    """Return a look-up of the objects and people that `dense` finds in a photo's view."""

    @cache
    def neighbours(photo: int, number: int) -> list[Tensor]:
        with torch.no_grad():
            return find_neighbours(dense.eval()([views.get(photo, number)[0]])[0])

    return neighbours


def context_stage(
    name: str,
    head: ContextHead,
    views: ViewCache,
    neighbours: Callable[[int, int], list[Tensor]],
    epochs: float = 6,
) -> Stage[int]:
    def loss(photos: list[int], epoch: int) -> dict[str, Tensor]:
        pairings, contact = [], []
        for photo in photos:
            number = views.number_in_turn(photo, epoch)
            frame, labels = views.get(photo, number)
            hands = jitter(labels.hands.boxes, 0.6)
            pairings.append(Pairing(frame, hands, neighbours(photo, number)))
            contact.append(labels.hands.column("contact"))
        return {"contact": contact_loss(head(pairings), torch.cat(contact))}

    labelled = [
        photo
        for photo, labels in enumerate(views.photos)
        if labels.hands.column("contact").isfinite().any()
    ]
    optimizer = adamw(head.parameters(), 1e-3, decay=0.1)
    return Stage(name, head, labelled, loss, optimizer, epochs, batch=16)
