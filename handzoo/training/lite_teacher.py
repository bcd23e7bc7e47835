"""What contact_rcnn sees in the training photos, computed once and kept on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from handzoo.models.close_up import CROP_SIDE, windows_around
from handzoo.models.contact.hand_head import CONTEXT
from handzoo.models.contact.model import ContactRCNN
from handzoo.models.frame import Frame
from handzoo.models.trunk import Trunk
from handzoo.scene import People, Scene
from handzoo.training.storage import cached
from handzoo.training.views import ViewCache

BODY_SCORE = 0.35
PHOTOS_FOR_MEAN = 32
REMEMBERED_PHOTOS = 4000


class RememberedViews(ViewCache):
    """Opening a view takes as long as a MobileNet takes for a close-up."""

    def __init__(self, photos: Sequence[Scene], trunk: Trunk, folder: Path) -> None:
        super().__init__(photos, trunk, folder, count=1)
        self._remembered = lru_cache(REMEMBERED_PHOTOS)(super().get)

    def get(self, index: int, number: int = 0) -> tuple[Frame, Scene]:
        return self._remembered(index, number)


class Teacher:
    """Tokens come without their mean, which would be most of a cosine and says nothing."""

    def __init__(self, model: ContactRCNN, photos: Sequence[Scene], cache: Path) -> None:
        self.model = model
        self.views = RememberedViews(photos, model.trunk, cache / "views")
        self.folder = cache / "teacher" / model.weights_hash()[:16]
        self._close_ups = lru_cache(REMEMBERED_PHOTOS)(self._look_closely)
        sample = range(0, len(photos), max(1, len(photos) // PHOTOS_FOR_MEAN))
        frames = [self.views.get(photo)[0].tokens.float().flatten(1) for photo in sample]
        self.frame_mean = torch.cat(frames, 1).mean(1)[:, None, None]
        close_ups = torch.cat([self._close_ups(photo)["tokens"] for photo in sample]).float()
        self.close_up_mean = close_ups.mean((0, 2, 3)).nan_to_num()[:, None, None]

    def view(self, photo: int) -> tuple[Frame, Scene]:
        """Return the whole photo and its labels, with the teacher's people if it has none."""
        frame, labels = self.views.get(photo)
        if labels.bodies is None:
            boxes = cached(
                self.folder / f"{self.views.key(photo)}-bodies.pt",
                lambda: (
                    self.model.detector.dense([frame])[0]["bodies"].detect(BODY_SCORE, 30).boxes
                ),
                self.model.device,
            )
            labels.bodies = People(boxes)
        return replace(frame, tokens=frame.tokens - self.frame_mean), labels

    def close_up(self, photo: int, hand: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return a labelled hand's window, its tokens and its contact probabilities."""
        seen = self._close_ups(photo)
        tokens = seen["tokens"][hand] - self.close_up_mean
        return seen["windows"][hand], tokens, seen["contact"][hand]

    def _look_closely(self, photo: int) -> dict[str, Tensor]:
        boxes = self.views.photos[photo].hands.boxes

        def look() -> dict[str, Tensor]:
            windows = windows_around(boxes.to(self.model.device), CONTEXT)
            crops = self.views.get(photo)[0].crop(windows, CROP_SIDE)
            seen = self.model.detector.hand(self.model.trunk, crops)
            contact = seen.contact.sigmoid()
            return {"windows": windows, "tokens": seen.tokens.half(), "contact": contact}

        where = hashlib.sha256(boxes.numpy().tobytes()).hexdigest()[:12]
        path = self.folder / f"{self.views.key(photo)}-{where}.pt"
        seen: dict[str, Tensor] = cached(path, look, self.model.device)
        return seen
