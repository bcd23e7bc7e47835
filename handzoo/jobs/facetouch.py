"""What `handzoo facetouch` adds to a run, and the face cover for the other commands."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from PIL import Image
from torch import Tensor

from handzoo.atomic import replacing
from handzoo.jobs.job import Job
from handzoo.jobs.result import write_json
from handzoo.jobs.track import RULES_FORMAT, TIMELINE
from handzoo.models.facetouch.counting import (
    SUMMARY_COLUMNS,
    TOUCH_COLUMNS,
    TOUCH_RULES,
    find_touches,
)
from handzoo.models.facetouch.cover import CoveredScene, steady
from handzoo.models.facetouch.model import FaceTouch
from handzoo.models.facetouch.touch_model import TouchModel
from handzoo.records import read_records
from handzoo.scene import Scene
from handzoo.video import BoutRules, write_csv
from handzoo.zoo import load


@dataclass
class FaceTouchJob(Job):
    model: TouchModel
    gradcam: bool = False
    rules: BoutRules = TOUCH_RULES
    """Not among the settings: other rules need new bouts, but no new records."""

    command = "facetouch"

    def __post_init__(self) -> None:
        if self.gradcam and not isinstance(self.model, FaceTouch):
            raise ValueError(f"{self.model.name} has no Grad-CAM; the facetouch model has")
        self.model.start_covering()

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"gradcam": self.gradcam}

    def render(self, scene: Scene) -> Image.Image:
        assert isinstance(scene, CoveredScene)
        heat = cast(FaceTouch, self.model).gradcam(scene) if self.gradcam else None
        return scene.draw(heat=heat)

    def finish_run(self, out: Path, records: list[Path]) -> None:
        videos = []
        for path in records:
            if next(read_records(path), Scene(1, 1)).frame is not None:
                videos.append(find_touches(read_records(path), self.rules))
                with replacing(path.with_suffix(TIMELINE)) as partial:
                    videos[-1].timeline().save(partial, "PNG")
        if videos:
            bouts = (row for video in videos for row in video.rows())
            people = (row for video in videos for row in video.summary())
            write_csv(out / "touches.csv", TOUCH_COLUMNS, bouts)
            write_csv(out / "summary.csv", SUMMARY_COLUMNS, people)
            write_json(out / "touches.json", {"format_version": RULES_FORMAT, **asdict(self.rules)})


class CoveredJob(Job):
    """Another job, with faces painted over in all that it draws."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.model, job.batch, job.fps, job.draw)
        self.job = job
        self.finder = cast(FaceTouch, load(FaceTouch.name, device=job.model.device))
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
