"""Tell the format of labelled photos from their path."""

from __future__ import annotations

from pathlib import Path

from handzoo.data.coco import read_coco
from handzoo.data.voc import read_voc
from handzoo.records import RecordError, read_labels
from handzoo.scene import Scene

READERS = {".json": read_coco, ".txt": read_voc}
VOC_LISTS = ("ImageSets/Main/*.txt", "*/ImageSets/Main/*.txt")


def read_other_format(path: Path) -> list[Scene] | None:
    """Read COCO JSON or a VOC list; return None for what can only be records."""
    if path.is_dir():
        lists = sorted(file for pattern in VOC_LISTS for file in path.glob(pattern))
        if len(lists) > 1:
            raise RecordError(f"{path} has several splits; name one: {', '.join(map(str, lists))}")
        return read_voc(lists[0]) if lists else None
    reader = READERS.get(path.suffix.lower())
    return reader(path) if reader else None


def read_any_labels(path: Path) -> list[Scene]:
    """Read any format. Each `source` is the absolute path of a file that exists."""
    if (scenes := read_other_format(path)) is None:
        return list(read_labels(path))
    for scene in scenes:
        if not Path(str(scene.source)).is_file():
            raise RecordError(f"{path} names a photo that is not there: {scene.source}")
    return scenes
