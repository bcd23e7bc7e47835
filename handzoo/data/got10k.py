"""GOT-10k: a list.txt of sequences, each a folder of frames, boxes and visibility labels."""

from __future__ import annotations

import math
from pathlib import Path

from handzoo.data.lists import files_by_name, read_lines, read_names
from handzoo.records import RecordError

LIST = "list.txt"
# The value that each file has for a frame in which the object cannot be seen.
HIDDEN = {"absence.label": 1, "cover.label": 0}
UNLABELLED = (math.nan,) * 4

Boxes = tuple[tuple[float, ...], ...]


def listed_sequences(split: Path) -> list[Path]:
    folders = files_by_name(split)
    names = read_names(split / LIST)
    for line, name in names:
        if name.casefold() not in folders:
            raise RecordError(f"{split / LIST}, line {line}: there is no folder {name}")
    return [folders[name.casefold()] for _, name in names]


def visible_boxes(folder: Path, boxes: Boxes, frames: int) -> Boxes:
    """Unlabel the frames where the object is hidden, and all but a test sequence's first."""
    if len(boxes) == 1:
        return boxes + (UNLABELLED,) * (frames - 1)
    hidden = set()
    for name, value in HIDDEN.items():
        if not (file := folder / name).exists():
            continue
        lines = read_lines(file)
        if len(lines) != len(boxes):
            raise RecordError(f"{file} has {len(lines)} lines for {len(boxes)} boxes")
        for frame, (line, text) in enumerate(lines):
            if not text.isdecimal():
                raise RecordError(f"{file}, line {line}: expected a whole number, got {text!r:.40}")
            if frame and int(text) == value:
                hidden.add(frame)
    return tuple(UNLABELLED if frame in hidden else box for frame, box in enumerate(boxes))
