"""MOTChallenge text: frame, id, left, top, width, height, score, -1, -1, -1, all counted from 1."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from handzoo.atomic import replacing
from handzoo.scene import Scene

PARTS = ("hands", "objects", "faces", "bodies")


def write_mot(scenes: Iterable[Scene], folder: Path) -> None:
    """Write VIDEO.PART.txt for each part of each video. The format has no place for photos."""
    videos: dict[Path, dict[str, list[tuple[int, dict[str, Any]]]]] = defaultdict(dict)
    for scene in scenes:
        if scene.frame is not None:
            record, parts = scene.to_dict(), videos[Path(scene.source or "video").absolute()]
            for part in record.keys() & PARTS:
                parts.setdefault(part, []).extend((scene.frame, row) for row in record[part])
    if not videos:
        raise ValueError("MOT text is for videos, and none of these records has a frame number")
    root = os.path.commonpath([video.parent for video in videos])
    for video, parts in videos.items():
        for part, rows in parts.items():
            # Among tracks, a box with no id is one that no second frame confirmed.
            tracked = [(frame, row) for frame, row in rows if row.get("id") is not None]
            lines = [_line(*each) for each in sorted(tracked or rows, key=lambda each: each[0])]
            with replacing(folder / f"{video.relative_to(root)}.{part}.txt") as partial:
                partial.write_text("".join(lines), encoding="utf-8")


def _line(frame: int, row: dict[str, Any]) -> str:
    x1, y1, x2, y2 = row["box"]
    identity = -1 if row.get("id") is None else row["id"] + 1
    score = 1 if row.get("score") is None else row["score"]
    box = ",".join(f"{n:.2f}" for n in (x1 + 1, y1 + 1, x2 - x1, y2 - y1))
    return f"{frame + 1},{identity},{box},{score},-1,-1,-1\n"
