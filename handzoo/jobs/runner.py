"""Take a job through its files: find, divide, resume, analyse, save, and report the bad ones."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm import tqdm

from handzoo import __version__
from handzoo.jobs.job import Job
from handzoo.jobs.out_folder import OutFolder, holds_results
from handzoo.jobs.processes import own_share
from handzoo.jobs.result import INCOMPLETE, Result, fingerprint
from handzoo.media.errors import MediaError
from handzoo.media.files import find_media, is_video
from handzoo.media.photos import read_reduced_photo
from handzoo.media.prefetch import prefetched_batches
from handzoo.scene import Scene

JPEG_QUALITY = 92
MAX_TITLE = 50


@dataclass
class Report:
    """What this process did."""

    photos: int = 0
    videos: int = 0
    frames: int = 0
    hands: int = 0
    already_done: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass
class _Photo:
    source: Path
    fingerprint: dict[str, Any]
    pixels: Tensor
    size: tuple[int, int]


def run(job: Job, paths: Sequence[Path], out: Path) -> Report:
    """Analyse the files and folders `paths` into `out`, skipping what is already there."""
    return _Run(job).through(paths, out)


def _say(message: str) -> None:
    tqdm.write(message, sys.stderr)


class _Run:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.report = Report()
        self.results: dict[Path, Result] = {}

    def through(self, paths: Sequence[Path], out: Path) -> Report:
        with own_share() as share:
            if not (titles := self._find(paths)):
                return self.report
            folder = OutFolder(out)
            with folder.lock:
                self.results = folder.place(titles)
                settings = {**self.job.settings(), "handzoo": __version__}
                folder.adopt(settings, set(self.results.values()), _say)
            photos, videos = self._unfinished(list(titles)[share])
            with tqdm(total=len(photos) + len(videos), unit="file", disable=None) as progress:
                size = self.job.batch or self.job.model.default_batch
                for batch in prefetched_batches(self._read(photos), size):
                    self._do_photos(batch)
                    progress.update(len(batch))
                for video in videos:
                    with self._excusing(video):
                        self._do_video(video)
                    progress.update()
            with folder.lock:
                finished = [result.path() for result in folder.results() if result.path().exists()]
                self.job.finish_run(out, finished)
        return self.report

    def _fail(self, error: MediaError) -> None:
        self.report.failures.append(str(error))
        _say(f"error: {error}")

    @contextmanager
    def _excusing(self, source: Path) -> Iterator[None]:
        """Report a fault of this one file and go on. A fault in writing OUT ends the run."""
        try:
            yield
        except MediaError as error:
            self._fail(error)
        except ValueError as error:
            self._fail(MediaError(source, error))
        except OSError as error:
            if error.filename != str(source):
                raise
            self._fail(MediaError(source, error.strerror))

    def _find(self, paths: Sequence[Path]) -> dict[Path, str]:
        """Return each input once, with a name for its folder of results."""
        found: dict[Path, tuple[Path, str]] = {}
        for path in paths:
            if path.is_dir():
                files = [*filter(self._wanted, find_media(path, holds_results, self._fail))]
                if not files:
                    kinds = "photos or videos" if self.job.takes_photos else "videos"
                    self._fail(MediaError(path, f"the folder holds no {kinds}"))
            elif not (files := [path] if path.is_file() else []):
                self._fail(MediaError(path, "no such file or folder"))
            top = path if path.is_dir() else path.parent
            for file in files:
                parts = [top.resolve().name, *file.parent.relative_to(top).parts]
                title = "_".join(parts)[-MAX_TITLE:].lstrip(".") or "files"
                found.setdefault(file.parent.resolve() / file.name, (file, title))
        return dict(found.values())

    def _wanted(self, file: Path) -> bool:
        try:
            return self.job.takes_photos or is_video(file)
        except MediaError:
            return True

    def _unfinished(self, sources: list[Path]) -> tuple[list[Path], list[Path]]:
        photos: list[Path] = []
        videos: list[Path] = []
        for source in sources:
            result = self.results[source]
            with self._excusing(source):
                current = result.is_from(source)
                if current and result.is_corrected():
                    _say(f"{result.path()} has been edited, and is kept as it is.")
                    self.report.already_done += 1
                elif current and result.is_complete(self.job.draw):
                    self.report.already_done += 1
                else:
                    if kept := result.clear():
                        _say(f"{source} has changed. Its edited records are now {kept}.")
                    if not (video := is_video(source)) and not self.job.takes_photos:
                        raise MediaError(source, f"not a video, which {self.job.command} needs")
                    (videos if video else photos).append(source)
        return photos, videos

    def _read(self, sources: list[Path]) -> Iterator[_Photo]:
        for source in sources:
            with self._excusing(source):
                mark = fingerprint(source)
                yield _Photo(source, mark, *read_reduced_photo(source, self.job.photo_side))

    def _do_photos(self, photos: list[_Photo]) -> None:
        try:
            scenes = self.job.photo_scenes([photo.pixels for photo in photos])
        except ValueError as error:
            if len(photos) == 1:
                return self._fail(MediaError(photos[0].source, error))
            # The model refused one of them; the others must not suffer for it.
            for photo in photos:
                self._do_photos([photo])
            return None
        for photo, scene in zip(photos, scenes, strict=True):
            scene = replace(scene.resized(*photo.size), image=photo.pixels)
            result = self.results[photo.source]
            with result.staging() as stage:
                (stage / "records").write_bytes(self._line(scene, photo.source))
                if self.job.draw:
                    picture = self.job.render(scene)
                    # JPEG cannot hold a longer side.
                    kind = "jpg" if max(picture.size) <= 65_500 else "png"
                    picture.save(stage / f"output.annotated.{kind}", quality=JPEG_QUALITY)
                result.commit(stage, stage / "records", photo.fingerprint, self.job.draw)
            self.report.photos += 1
            self.report.hands += len(scene.hands)
        return None

    def _do_video(self, source: Path) -> None:
        result, mark = self.results[source], fingerprint(source)
        with result.staging() as stage:
            records = stage / "records"
            try:
                self._stream(source, records, stage / "output.annotated.mp4")
            except MediaError as error:
                if not records.exists() or not records.stat().st_size:
                    raise
                kept = records.replace(result.path(INCOMPLETE))
                raise MediaError(f"{error}. The records up to there are in {kept}") from error
            self.job.finish_video(records, lambda suffix: stage / f"output{suffix}")
            result.commit(stage, records, mark, self.job.draw)
        self.report.videos += 1

    def _stream(self, source: Path, records: Path, movie: Path) -> None:
        from handzoo.media.video import video_info
        from handzoo.media.video_writer import VideoWriter

        info = video_info(source)
        rate = min(float(info.rate), self.job.fps or float(info.rate))
        expected = round(info.duration * rate) if info.duration else None
        with ExitStack() as stack:
            lines = stack.enter_context(records.open("wb"))
            writer = stack.enter_context(VideoWriter(movie, rate)) if self.job.draw else None
            scenes = self.job.video_scenes(source)
            for scene in tqdm(scenes, source.name, expected, False, unit="frame", disable=None):
                lines.write(self._line(scene, source))
                if writer is not None:
                    writer.write(self.job.render(scene), scene.time or 0)
                self.report.frames += 1
                self.report.hands += len(scene.hands)

    @staticmethod
    def _line(scene: Scene, source: Path) -> bytes:
        root = {} if source.is_absolute() else {"root": str(Path.cwd())}
        record = replace(scene, source=str(source)).to_dict() | root
        # A name that is not valid Unicode becomes JSON escapes, which read back as that name.
        return (json.dumps(record, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")
