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
        rows = csv.reader(file, skipinitialspace=True)
        header = [name.strip().lower() for name in next(rows, [])]
        for row in filter(any, rows):
            try:
                cells = dict(zip(header, row, strict=True))
                is_hand = cells["id"].strip().lower() == "hand"
                frame, x, y, w, h = (float(cells[key]) for key in ("frame", *"xywh"))
                number = 0 if is_hand else float(cells["id"])
                if not math.isfinite(number + x + y + w + h) or min(w, h) < 0 or frame % 1:
                    raise ValueError
            except (KeyError, ValueError):
                raise ValueError(
                    f"{path}, line {rows.line_num}: expected the header frame,id,category,x,y,w,h, "
                    "then rows of numbers with decimal points, whose id is `hand` or a number"
                ) from None
            boxes = frames[int(frame)]
            (boxes.hands if is_hand else boxes.objects).append([x, y, x + w, y + h])
    if not frames:
        raise ValueError(f"{path} holds no boxes")
    return dict(frames)
