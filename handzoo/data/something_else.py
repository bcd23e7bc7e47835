"""Clips with Something-Else's boxes: NAME.mp4 beside NAME.csv of frame,id,category,x,y,w,h."""

from __future__ import annotations

import csv
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch

from handzoo.scene import Hands, Regions, Scene


@dataclass
class FrameBoxes:
    hands: list[list[float]] = field(default_factory=list)
    objects: list[list[float]] = field(default_factory=list)

    def scene(self, width: int, height: int) -> Scene:
        hands, objects = (torch.tensor(rows).view(-1, 4) for rows in (self.hands, self.objects))
        return Scene(width, height, Hands(hands), Regions(objects))


def read_something_else(folder: Path) -> dict[Path, dict[int, FrameBoxes]]:
    """Return each video's boxes by frame. A frame with no row is not annotated."""
    clips = {path.with_suffix(".mp4"): _read(path) for path in sorted(folder.glob("[!.]*.csv"))}
    if not clips:
        raise ValueError(f"{folder} holds no *.csv file of boxes")
    return clips


def _read(path: Path) -> dict[int, FrameBoxes]:
    frames: dict[int, FrameBoxes] = defaultdict(FrameBoxes)
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = csv.DictReader(file, restval="", skipinitialspace=True)
        for row in rows:
            if not any(row.values()):
                continue
            try:
                x, y, w, h = (float(row[key]) for key in "xywh")
                frame, is_hand = frames[int(row["frame"])], row["id"].strip().lower() == "hand"
                if not math.isfinite(x + y + w + h) or min(w, h) < 0 or None in row:
                    raise ValueError
            except (KeyError, ValueError):
                raise ValueError(
                    f"{path}, line {rows.line_num}: expected the header frame,id,category,x,y,w,h "
                    "and under it a box a line, with decimal points"
                ) from None
            (frame.hands if is_hand else frame.objects).append([x, y, x + w, y + h])
    return dict(frames)
