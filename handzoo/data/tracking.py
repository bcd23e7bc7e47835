"""Single-object tracking sequences: a video or a folder of frames, and one box a frame."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from handzoo.data import got10k
from handzoo.data.lists import read_lines
from handzoo.data.photos import read_labelled_photos
from handzoo.media.photos import read_photo
from handzoo.scene import Scene

LABELS = "groundtruth.txt"
VIDEO = "video.mp4"


@dataclass(frozen=True)
class Clip:
    folder: Path
    labels: tuple[tuple[float, ...], ...]
    """x1, y1, x2, y2 in each frame; NaN where there is no label."""

    def boxes(self) -> Tensor:
        return torch.tensor(self.labels)

    def files(self) -> list[Path]:
        video = self.folder / VIDEO
        return [video] if video.exists() else sorted(self.folder.glob("[!.]*.[jJ][pP][gG]"))

    def frames(self) -> Iterator[Tensor]:
        """Yield uint8 RGB [3, H, W], and raise if there is not one for each label."""
        from handzoo.media.video import read_video

        files = self.files()
        is_video = files == [self.folder / VIDEO]
        pictures = (f.pixels for f in read_video(files[0])) if is_video else map(read_photo, files)
        count = 0
        for count, pixels in enumerate(pictures, 1):
            if count <= len(self.labels):
                yield pixels
        if count != len(self.labels):
            raise ValueError(f"{self.folder} has {count} frames and {len(self.labels)} labels")


def read_clips(path: Path) -> list[Clip]:
    """Read every folder under `path` that has a groundtruth.txt, as GOT-10k and OTB lay it out."""
    if (path / got10k.LIST).is_file():
        return [_read_clip(folder) for folder in got10k.listed_sequences(path)]
    clips = [_read_clip(file.parent) for file in sorted(path.rglob(LABELS))]
    if not clips:
        raise ValueError(f"{path} holds no folder with a {LABELS}")
    return clips


def read_tracking_examples(path: Path) -> list[Clip | Scene]:
    """Read a folder of clips, or a data folder with tracking/train and photos/train.jsonl."""
    if not (clips := path / "tracking" / "train").is_dir():
        return [*read_clips(path)]
    photos = path / "photos" / "train.jsonl"
    return [*read_clips(clips), *(read_labelled_photos(photos) if photos.exists() else [])]


def _read_clip(folder: Path) -> Clip:
    clip = Clip(folder, _read_boxes(folder / LABELS))
    return Clip(folder, got10k.visible_boxes(folder, clip.labels, len(clip.files())))


def _read_boxes(file: Path) -> tuple[tuple[float, ...], ...]:
    boxes = []
    for number, line in read_lines(file):
        # Spreadsheets add quotes, empty cells and empty rows.
        if not (values := re.findall(r'[^,;\s"]+', line)):
            continue
        try:
            x, y, w, h = map(float, values)
        except ValueError:
            raise ValueError(f"{file}, line {number}: expected x,y,w,h, got {line!r:.60}") from None
        labelled = w > 0 and h > 0 and math.isfinite(x + y + w + h)
        boxes.append((x, y, x + w, y + h) if labelled else (math.nan,) * 4)
    if not boxes or math.isnan(boxes[0][0]):
        raise ValueError(f"{file}, line 1: the first frame needs a box to start from")
    return tuple(boxes)
