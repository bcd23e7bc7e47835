"""The part of a command that is its own: what it computes, draws and adds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from handzoo.models.base import ZooModel
from handzoo.scene import Scene


@dataclass
class Job:
    """This is `handzoo detect`. Other commands override what differs."""

    model: ZooModel
    batch: int | None = None
    fps: float | None = None
    draw: bool = True
    """Whether to save `render`'s pictures."""

    command: ClassVar[str] = "detect"
    takes_photos: ClassVar[bool] = True
    """If not, photos in a folder are passed over, and one given by name is an error."""
    photo_side: ClassVar[int | None] = 1920
    """Photos with twice this longer side or more are reduced as they decode; None: never."""

    def settings(self) -> dict[str, Any]:
        """Return, as JSON values, everything that changes the outputs. Add a subclass's options."""
        return {
            "command": self.command,
            "model": self.model.name,
            "weights_sha256": self.model.weights_hash(),
            "config": asdict(self.model.config),
            "precision": self.model.precision,
            "fps": self.fps,
            "photo_side": self.photo_side,
        }

    @torch.no_grad()
    def photo_scenes(self, images: list[Tensor]) -> list[Scene]:
        scenes: list[Scene] = self.model(images)
        return scenes

    def video_scenes(self, video: Path) -> Iterator[Scene]:
        return self.model.stream(video, self.fps, self.batch)

    def render(self, scene: Scene) -> Image.Image:
        """Return the picture to save for a photo or frame, whose pixels are `scene.image`."""
        return scene.draw()

    def finish_video(self, records: Path, output: Callable[[str], Path]) -> None:
        """Write a video's further outputs from its `records`, each to `output(".suffix")`.

        They appear together with the records, or not at all.
        """

    def finish_run(self, out: Path, records: list[Path]) -> None:
        """Write summaries into `out` from the records of every finished file, earlier runs' too.

        `NAME.jsonl` has the outputs of `finish_video` beside it, as `NAME.suffix`.
        """
