"""The JSON record of one photo or frame, which is both the output and the label format."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from handzoo.scene import CONTACT_STATES, MASK_SIZE, Hands, People, Regions, Scene


class RecordError(ValueError):
    """A record is not valid. The message names the field."""


def _number(value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError("expected a number")
    if not low <= value <= high:
        raise ValueError(f"expected a number from {low} to {high}")
    return float(value)


def _count(value: Any, low: int = 0) -> int:
    if _number(value) != int(value) or not low <= value < 2**63:
        raise ValueError(f"expected a whole number, {low} or more")
    return int(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text")
    return value


def _read_box(value: Any) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) != 4:
        raise ValueError("expected [x1, y1, x2, y2]")
    x1, y1, x2, y2 = box = [_number(n) for n in value]
    if x2 < x1 or y2 < y1:
        raise ValueError("expected [x1, y1, x2, y2] with x1 <= x2 and y1 <= y2")
    return box


def _read_probability(value: Any) -> float:
    return math.nan if value is None else _number(value, 0, 1)


def _write_probability(value: float) -> float | None:
    return None if math.isnan(value) else round(value, 4)


def _read_side(value: Any) -> float:
    if value not in ("left", "right", None):
        raise ValueError('expected "left", "right" or null')
    return math.nan if value is None else float(value == "right")


def _write_side(right: float) -> str | None:
    return None if math.isnan(right) else "right" if right >= 0.5 else "left"


def _read_contact(value: Any) -> list[float]:
    states = {} if value is None else value
    if not isinstance(states, dict) or states.keys() - CONTACT_STATES:
        raise ValueError(f"expected an object with the keys {', '.join(CONTACT_STATES)}")
    return [_read_probability(states.get(state)) for state in CONTACT_STATES]


def _write_contact(row: list[float]) -> dict[str, float | None] | None:
    states = dict(zip(CONTACT_STATES, map(_write_probability, row), strict=True))
    return None if all(map(math.isnan, row)) else states


def _read_mask(value: Any) -> list[float]:
    if value is None:
        return [math.nan] * MASK_SIZE**2
    bits = np.unpackbits(np.frombuffer(base64.b64decode(_text(value), validate=True), np.uint8))
    if len(bits) != MASK_SIZE**2:
        raise ValueError(f"expected base64 of {MASK_SIZE}x{MASK_SIZE} bits")
    return list(bits.tolist())


def _write_mask(rows: list[list[float]]) -> str | None:
    mask = np.array(rows)
    return (
        None if np.isnan(mask).any() else base64.b64encode(np.packbits(mask >= 0.5).data).decode()
    )


@dataclass(frozen=True)
class _Column:
    key: str
    read: Callable[[Any], Any] = _read_probability
    write: Callable[[Any], Any] = _write_probability
    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32


def _index_column(key: str) -> _Column:
    return _Column(
        key,
        read=lambda value: -1 if value is None else _count(value, -1),
        write=lambda index: None if index < 0 else index,
        dtype=torch.int64,
    )


_COLUMNS = {
    "ids": _index_column("id"),
    "boxes": _Column("box", _read_box, lambda box: [round(n, 2) for n in box], (4,)),
    "scores": _Column("score"),
    "right": _Column("side", _read_side, _write_side),
    "object": _index_column("object"),
    "contact": _Column("contact", _read_contact, _write_contact, (len(CONTACT_STATES),)),
    "portable": _Column("portable"),
    "on_face": _Column("on_face"),
    "touch": _Column("touch"),
    "masks": _Column("mask", _read_mask, _write_mask, (MASK_SIZE, MASK_SIZE)),
}
_PARTS = {"hands": Hands, "objects": Regions, "faces": People, "bodies": People, "ignore": Regions}
_PLACE: dict[str, Callable[[Any], Any]] = {"source": _text, "frame": _count, "time": _number}


def to_record(scene: Scene) -> dict[str, Any]:
    """Return the JSON-ready record, without the parts and columns that are None."""
    record = {key: value for key in _PLACE if (value := getattr(scene, key)) is not None}
    record |= {"width": scene.width, "height": scene.height, **scene.extra}
    for name in _PARTS:
        if (part := getattr(scene, name)) is None:
            continue
        rows: list[dict[str, Any]] = [{} for _ in range(len(part))]
        for attribute, column in _COLUMNS.items():
            if (values := getattr(part, attribute, None)) is not None:
                for row, value in zip(rows, values.tolist(), strict=True):
                    row[column.key] = column.write(value)
        record[name] = [row["box"] for row in rows] if name == "ignore" else rows
    return record


def from_record(record: dict[str, Any]) -> Scene:
    """Invert `to_record`. A part with no rows has every column, each of length 0."""
    if not isinstance(record, dict):
        raise RecordError("expected a JSON object with width, height and hands")
    known: dict[str, Any] = {
        key: _read(key, lambda value: _count(value, 1), record.get(key))
        for key in ("width", "height")
    }
    for key, read in _PLACE.items():
        if record.get(key) is not None:
            known[key] = _read(key, read, record[key])
    for name in _PARTS:
        if record.get(name) is not None:
            known[name] = _read_part(name, record[name])
    own = {"width", "height", *_PLACE, *_PARTS}
    scene = Scene(**known, extra={key: record[key] for key in record if key not in own})
    objects = len(scene.objects or ())
    for row, link in enumerate([] if scene.hands.object is None else scene.hands.object.tolist()):
        if link >= objects:
            raise RecordError(
                f"hands[{row}].object is {link}, but objects has {objects} rows, counted from 0"
            )
    return scene


def _read_part(name: str, rows: Any) -> Regions:
    if not isinstance(rows, list):
        raise RecordError(f"{name}: expected a list")
    if name == "ignore":
        rows = [{"box": box} for box in rows]
    for index, row in enumerate(rows):
        if not isinstance(row, dict) or "box" not in row:
            raise RecordError(f'{name}[{index}]: expected an object with a "box"')
    columns = {}
    for field in fields(_PARTS[name]):
        column = _COLUMNS[field.name]
        if not rows or any(column.key in row for row in rows):
            values = [
                _read(f"{name}[{index}].{column.key}", column.read, row.get(column.key))
                for index, row in enumerate(rows)
            ]
            columns[field.name] = torch.tensor(values, dtype=column.dtype).view(-1, *column.shape)
    part: Regions = _PARTS[name](**columns)
    return part


def _read(field: str, read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return read(value)
    except (ValueError, OverflowError) as error:
        raise RecordError(f"{field} is {json.dumps(value, default=str):.80}: {error}") from None


def read_records(path: str | Path) -> Iterator[Scene]:
    """Yield the records of a JSON Lines file, or of every `*.jsonl` under a folder."""
    return (scene for _, _, scene in _numbered_records(Path(path)))


def read_labels(path: str | Path) -> Iterator[Scene]:
    """Like `read_records`, with each `source` replaced by the absolute path of its file.

    A relative source is looked for under the record's `root`, which the commands write, then
    beside the records' file, then under the working folder.
    """
    for file, line, scene in _numbered_records(Path(path)):
        if scene.source is None:
            raise RecordError(f"{file}, line {line}: source is missing")
        roots = [scene.extra.get("root"), file.parent, Path.cwd()]
        places = [Path(str(root), scene.source).absolute() for root in roots if root]
        if (found := next(filter(Path.is_file, places), None)) is None:
            tried = " or ".join(dict.fromkeys(map(str, places)))
            raise RecordError(f"{file}, line {line}: source: there is no file {tried}")
        scene.source = str(found)
        yield scene


def _numbered_records(path: Path) -> Iterator[tuple[Path, int, Scene]]:
    files = sorted(path.rglob("[!.]*.jsonl")) if path.is_dir() else [path]
    if not files:
        raise RecordError(f"{path} holds no *.jsonl file")
    for file in files:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if text := line.decode("utf-8-sig").strip():
                        yield file, number, from_record(json.loads(text))
                except json.JSONDecodeError as error:
                    cause = f"column {error.colno}: {error.msg}; expected one JSON record a line"
                    raise RecordError(f"{file}, line {number}, {cause}") from None
                except UnicodeDecodeError:
                    raise RecordError(f"{file}, line {number}: save the file as UTF-8") from None
                except RecordError as error:
                    raise RecordError(f"{file}, line {number}: {error}") from None
