"""What a detector of people and their touches needs for `handzoo facetouch`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from handzoo.models.base import FrameModel
from handzoo.models.facetouch.counting import identify_people
from handzoo.models.facetouch.cover import CoveredScene, cover_of, steady
from handzoo.models.facetouch.people import above, face_rows, given_people, stand_in_faces
from handzoo.models.frame import Frame
from handzoo.scene import Hands, People, Regions, Scene


class TouchModel(FrameModel):
    cover_score: ClassVar[float] = 1.0
    """Lowers the cover's own thresholds, for a detector whose weak faces score less."""

    @property
    def covers_faces(self) -> bool:
        """Whether its scenes come from `describe`."""
        return True

    def start_covering(self) -> None:
        """Make `covers_faces` true."""

    @abstractmethod
    def find_people(self, frame: Frame) -> tuple[Regions, Regions]:
        """Return faces and bodies, with those that score under `min_score` and need a cover."""

    @abstractmethod
    def touch(self, frame: Frame, heads: Tensor, hands: Hands) -> Tensor:
        """Return the probability of a touch at each face box, or box from `stand_in_faces`."""

    def describe(
        self, frame: Frame, hands: Hands, faces: Regions, bodies: Regions, given: Mapping[str, Any]
    ) -> CoveredScene:
        """Report the people of `find_people`, or else those `given`, and cover both."""
        lowest = min(self.min_score, self.cover_score)
        covers = [cover_of(faces, bodies, lowest)]
        if theirs := given_people(given, self.device):
            faces, bodies = theirs.get("faces", faces), theirs.get("bodies", bodies)
            covers.append(cover_of(faces, bodies, lowest))
        faces, bodies = above(faces, self.min_score), above(bodies, self.min_score)
        rows = face_rows(faces.boxes, bodies.boxes)
        heads = torch.cat([faces.boxes, stand_in_faces(bodies.boxes[rows < 0])])
        touch = self.touch(frame, heads, hands)
        rows[rows < 0] = torch.arange(len(faces), len(heads), device=rows.device)
        return CoveredScene(
            frame.width,
            frame.height,
            replace(hands, portable=None),
            faces=People(faces.boxes, faces.scores, touch=touch[: len(faces)]),
            bodies=People(bodies.boxes, bodies.scores, touch=touch[rows]),
            cover=Regions.cat(covers),
        )

    def stream(
        self, video: str | Path, fps: float | None = None, batch: int | None = None
    ) -> Iterator[Scene]:
        """With the cover, each person gets one id, and faces stay covered through dropouts."""
        scenes = super().stream(video, fps, batch)
        if not self.covers_faces:
            return scenes
        return identify_people(steady(cast(Iterator[CoveredScene], scenes)))
