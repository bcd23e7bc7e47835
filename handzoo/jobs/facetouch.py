"""What `handzoo facetouch` adds to a run, and the face cover for the other commands."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from handzoo.jobs.job import Job
from handzoo.models.facetouch.counting import (
    SUMMARY_COLUMNS,
    TOUCH_COLUMNS,
    TOUCH_RULES,
    find_touches,
)
from handzoo.models.facetouch.cover import CoveredScene, steady
from handzoo.models.facetouch.model import FaceTouch
from handzoo.records import read_records
from handzoo.scene import Scene
from handzoo.video import BoutRules, write_csv


@dataclass
class FaceTouchJob(Job):
    model: FaceTouch
    gradcam: bool = False
    rules: BoutRules = TOUCH_RULES

    command = "facetouch"

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"gradcam": self.gradcam, "bouts": asdict(self.rules)}

    def render(self, scene: Scene) -> Image.Image:
        assert isinstance(scene, CoveredScene)
        return scene.draw(heat=self.model.gradcam(scene) if self.gradcam else None)

    def finish_video(self, records: Path, output: Callable[[str], Path]) -> None:
        find_touches(read_records(records), self.rules).timeline().save(output(".timeline.png"))

    def finish_run(self, out: Path, records: list[Path]) -> None:
        videos = [
            find_touches(read_records(path), self.rules)
            for path in records
            if path.with_suffix(".timeline.png").exists()
        ]
        if videos:
            write_csv(out / "touches.csv", TOUCH_COLUMNS, (r for v in videos for r in v.rows()))
            write_csv(
                out / "summary.csv", SUMMARY_COLUMNS, (r for v in videos for r in v.summary())
            )


class CoveredJob(Job):
    """Another job, with the faces that `finder` sees painted over in all that it draws."""

    def __init__(self, job: Job, finder: FaceTouch) -> None:
        super().__init__(job.model, job.batch, job.fps, job.draw)
        self.job, self.finder = job, finder
        vars(self).update(
            command=job.command, takes_photos=job.takes_photos, photo_side=job.photo_side
        )

    def settings(self) -> dict[str, Any]:
        return self.job.settings() | {"cover_faces": self.finder.weights_hash()}

    def photo_scenes(self, images: list[Tensor]) -> list[Scene]:
        pairs = zip(self.job.photo_scenes(images), images, strict=True)
        return [self.finder.hide_faces(replace(scene, image=image)) for scene, image in pairs]

    def video_scenes(self, video: Path) -> Iterator[Scene]:
        return steady(map(self.finder.hide_faces, self.job.video_scenes(video)))

    def render(self, scene: Scene) -> Image.Image:
        return self.job.render(scene)

    def finish_video(self, records: Path, output: Callable[[str], Path]) -> None:
        self.job.finish_video(records, output)

    def finish_run(self, out: Path, records: list[Path]) -> None:
        self.job.finish_run(out, records)
