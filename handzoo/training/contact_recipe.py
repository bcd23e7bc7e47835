"""How contact_rcnn's heads are trained."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy

from handzoo.models.contact.model import ContactRCNN
from handzoo.scene import Scene
from handzoo.training import hand_stages
from handzoo.training.hand_crops import mine_false_alarms
from handzoo.training.loop import Run
from handzoo.training.mask_stage import find_masks, mask_stage
from handzoo.training.storage import cached
from handzoo.training.views import ViewCache


def train(model: ContactRCNN, photos: Sequence[Scene], run: Run) -> None:
    """`context` builds on `dense`, and `mask` on `hand`; the two pairs can run side by side."""
    detector = model.detector
    views = ViewCache(photos, model.trunk, run.cache / "views")
    scout = deepcopy(detector.dense)
    if run.includes("dense") or run.includes("context"):
        run.fit(hand_stages.dense_stage("dense", detector.dense, views, epochs=14))
    if run.includes("hand") or run.includes("mask"):
        # The finished first stage hardly errs on its own photos; a briefly trained one errs
        # there as it will on new ones.
        plain = ViewCache(photos, model.trunk, views.folder, count=1)
        run.fit(hand_stages.dense_stage("scout", scout, plain, epochs=1.5))
        alarms = cached(
            run.folder / "checkpoints" / "false_alarms.pt",
            lambda: mine_false_alarms(lambda frame: scout.eval()([frame])[0], plain),
        )
        run.fit(hand_stages.hand_stage(detector.hand, plain, alarms, epochs=14))
    if run.includes("context"):
        neighbours = hand_stages.remembered_neighbours(detector.dense, views)
        run.fit(hand_stages.context_stage("context", detector.context, views, neighbours))
    if run.includes("mask"):
        run.fit(mask_stage(detector, views, find_masks(views, run), epochs=12))
