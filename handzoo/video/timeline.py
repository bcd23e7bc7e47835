"""A picture of who did what when."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw, ImageFont

WIDTH, LEFT, RIGHT, TOP, BOTTOM, LANE = 1200, 150, 30, 44, 44, 28
MAX_ROWS = 40
INK, GRID, SEEN = "#222222", "#dddddd", "#c4c4c4"
TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
MAX_TICKS = 12


@dataclass(frozen=True)
class Bar:
    row: str
    start: float
    end: float
    label: str = ""
    colour: str = "#0072b2"


def draw_timeline(
    title: str,
    seconds: float,
    bars: Sequence[Bar],
    seen: Mapping[str, tuple[float, float]] | None = None,
) -> Image.Image:
    """Draw `bars` in named rows. `seen` gives each row a line for when it was in view."""
    seen = seen or {}
    lanes = _lanes(bars, seen)
    bottom = TOP + LANE * max(len(lanes), 1)
    picture = Image.new("RGB", (WIDTH, bottom + BOTTOM), "white")
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(14)
    seconds = max(seconds, TICK_SECONDS[0])

    def x(time: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * time / seconds

    pen.text((10, TOP / 2), " ".join(title.split()), INK, ImageFont.load_default(17), "lm")
    whole_hours = 3600 * math.ceil(seconds / MAX_TICKS / 3600)
    step = next((s for s in TICK_SECONDS if seconds / s <= MAX_TICKS), whole_hours)
    for tick in (n * step for n in range(int(seconds / step) + 1)):
        pen.line([x(tick), TOP, x(tick), bottom + 4], GRID)
        pen.text((x(tick), bottom + 16), _clock(tick, seconds), INK, font, "mm")
    if not lanes:
        pen.text((x(seconds / 2), TOP + LANE / 2), "nothing found", INK, font, "mm")

    for index, (row, lane) in enumerate(lanes):
        y = TOP + LANE * (index + 0.5)
        if index == 0 or lanes[index - 1][0] != row:
            pen.text((LEFT - 10, y), row, INK, font, "rm")
            if row in seen:
                pen.line([x(seen[row][0]), y, x(seen[row][1]), y], SEEN, 3)
        for bar in lane:
            start, end = x(bar.start), max(x(bar.end), x(bar.start) + 1)
            pen.rectangle([start, y - 11, end, y + 11], bar.colour)
            if font.getlength(bar.label) + 8 < end - start:
                pen.text((start + 4, y), bar.label, "white", font, "lm")
    return picture


def _lanes(bars: Sequence[Bar], rows: Iterable[str]) -> list[tuple[str, list[Bar]]]:
    """Give overlapping bars of a row their own lanes. The least busy of many rows share one."""
    busy: dict[str, float] = defaultdict(float, dict.fromkeys(rows, 0.0))
    for bar in bars:
        busy[bar.row] += bar.end - bar.start
    named = set(sorted(busy, key=lambda row: -busy[row])[:MAX_ROWS])
    lanes: dict[str, list[list[Bar]]] = {row: [[]] for row in busy if row in named}
    for bar in sorted(bars, key=lambda bar: bar.start):
        bar = bar if bar.row in named else replace(bar, row="others")
        own = lanes.setdefault(bar.row, [])
        free = next((lane for lane in own if not lane or lane[-1].end <= bar.start), None)
        if free is None:
            own.append([bar])
        else:
            free.append(bar)
    return [(row, lane) for row, own in lanes.items() for lane in own]


def _clock(time: float, total: float) -> str:
    if total < 120:
        return f"{time:g} s"
    minutes, seconds = divmod(round(time), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
