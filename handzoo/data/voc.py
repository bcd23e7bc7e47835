"""The VOC layouts of ContactHands and 100DOH, read with the coordinates of their own loaders."""

from __future__ import annotations

import codecs
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

from handzoo import boxes as box_ops
from handzoo.data.lists import files_by_name, read_names
from handzoo.data.masks import polygon_mask
from handzoo.records import RecordError, from_record
from handzoo.scene import CONTACT_STATES, Scene

CORNERS = ("xmin", "ymin", "xmax", "ymax")
PARTS = {"hand": "hands", "targetobject": "objects"}
UNSURE = 2


class _Element:
    """An XML element whose errors name their place. Letter case and padding do not count."""

    def __init__(self, element: ElementTree.Element, place: str) -> None:
        self.element = element
        self.place = place

    def all(self, tag: str) -> list[_Element]:
        found = [child for child in self.element if child.tag.lower() == tag]
        names = [f"{tag}[{n + 1}]" if tag == "object" else tag for n in range(len(found))]
        return [_Element(e, f"{self.place}/{name}") for e, name in zip(found, names, strict=True)]

    def child(self, tag: str) -> _Element:
        if not (found := self.all(tag)):
            raise RecordError(f"{self.place}/{tag} is missing")
        return found[0]

    def text(self, tag: str) -> str:
        """Return "" for an element that is absent, empty or None."""
        text = "".join(child.element.text or "" for child in self.all(tag)[:1]).strip().lower()
        return "" if text == "none" else text

    def fault(self, tag: str, expected: str) -> RecordError:
        return RecordError(f"{self.place}/{tag} is {self.text(tag)!r:.40}: expected {expected}")

    def number(self, tag: str) -> float:
        self.child(tag)
        if not math.isfinite(value := _number(self.text(tag))):
            raise self.fault(tag, "a number")
        return value

    def code(self, tag: str, count: int) -> int | None:
        if not self.text(tag):
            return None
        if (value := _number(self.text(tag))) not in range(count):
            raise self.fault(tag, f"a whole number from 0 to {count - 1}")
        return int(value)

    def box(self, prefix: str = "") -> list[float]:
        box = [self.number(prefix + corner) for corner in CORNERS]
        for low, high in ((0, 2), (1, 3)):
            if box[high] < box[low]:
                raise self.fault(prefix + CORNERS[high], f"at least {prefix}{CORNERS[low]}")
        return box


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def read_voc(split: Path) -> list[Scene]:
    """Read the photos that a list such as ROOT/ImageSets/Main/test.txt names.

    `extra["difficult"]` has the difficult rows of each part. `extra["touched"]` has each hand's
    object box, where 100DOH's `obj*` fields are not those of the linked `targetobject`.
    """
    root = split.absolute().parent.parent.parent
    folders = files_by_name(root)
    if "annotations" not in folders:
        raise RecordError(f"{split}: expected a VOC list, in ImageSets/Main beside Annotations")
    annotations = files_by_name(folders["annotations"])
    pictures = files_by_name(folders["jpegimages"]) if "jpegimages" in folders else {}
    records = []
    for line, name in read_names(split):
        if (file := annotations.get(f"{name}.xml".casefold())) is None:
            raise RecordError(f"{split}, line {line}: there is no Annotations/{name}.xml")
        picture = pictures.get(f"{name}.jpg".casefold(), root / "JPEGImages" / f"{name}.jpg")
        records.append({"source": str(picture), **_read_annotation(_parse(file))})
    # In 100DOH a photo with no object has none; in ContactHands they are not labelled.
    objects: list[Any] | None = [] if any("objects" in record for record in records) else None
    scenes = []
    for record in records:
        masks = [hand.pop("polygon") for hand in record["hands"] if "polygon" in hand]
        scenes.append(from_record({"objects": objects} | record))
        if masks:
            scenes[-1].hands.masks = torch.stack(masks)
    return scenes


def _parse(file: Path) -> _Element:
    try:
        content = file.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
        return _Element(ElementTree.fromstring(content), f"{file}: annotation")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise RecordError(f"{file}: not valid XML: {error}") from None


def _read_annotation(annotation: _Element) -> dict[str, Any]:
    size = annotation.child("size")
    record: dict[str, Any] = {side: size.number(side) for side in ("width", "height")}
    for side, length in record.items():
        if length < 1 or length % 1:
            raise size.fault(side, "a whole number of pixels")
    parts: dict[str, list[_Element]] = {"hands": [], "objects": []}
    for entry in annotation.all("object"):
        if entry.text("name") not in PARTS:
            raise entry.fault("name", " or ".join(PARTS))
        parts[PARTS[entry.text("name")]].append(entry)
    difficult = {
        part: [row for row, entry in enumerate(entries) if entry.code("difficult", 2)]
        for part, entries in parts.items()
    }
    if any(difficult.values()):
        record["difficult"] = difficult
    if parts["objects"] or any(hand.all("contactstate") for hand in parts["hands"]):
        return record | _doh_parts(parts["hands"], parts["objects"])
    return record | {"hands": [_contact_hand(hand) for hand in parts["hands"]]}


def _contact_hand(entry: _Element) -> dict[str, Any]:
    corners = entry.child("bndbox")
    x1, y1, x2, y2 = corners.box()
    box = [x1 - 1, y1 - 1, x2, y2]
    entry.child("contact_state")
    codes = [_number(code) for code in entry.text("contact_state").split(",")[:4]]
    if len(codes) < len(CONTACT_STATES) or set(codes) - {0, 1, UNSURE}:
        raise entry.fault("contact_state", "four values, each 0, 1 or 2, with commas between")
    states = [None if code == UNSURE else code for code in codes]
    points = [corners.number(f"{axis}{n}") for n in "1234" for axis in "xy" if corners.all("x1")]
    return {
        "box": box,
        "contact": dict(zip(CONTACT_STATES, states, strict=True)),
        "polygon": polygon_mask([points] if points else [], box),
    }


def _doh_parts(hands: Sequence[_Element], objects: Sequence[_Element]) -> dict[str, Any]:
    boxes = [_doh_box(entry.child("bndbox")) for entry in objects]
    rows, touched, linked = [], [], []
    for hand in hands:
        state, side = hand.code("contactstate", 5), hand.code("handside", 2)
        holds = any(hand.text(f"obj{corner}") for corner in CORNERS)
        touched.append(_doh_box(hand, "obj") if holds else None)
        link = _row_of(touched[-1], boxes)
        linked.append(None if link is None else boxes[link])
        rows.append(
            {
                "box": _doh_box(hand.child("bndbox")),
                "side": None if side is None else ("left", "right")[side],
                "contact": None if state is None else _one_state(min(state, 3)),
                "portable": {3: 1, 4: 0}.get(state or 0),
                "object": link,
            }
        )
    record = {"hands": rows, "objects": [{"box": box} for box in boxes]}
    return record if touched == linked else record | {"touched": touched}


def _doh_box(element: _Element, prefix: str = "") -> list[float]:
    return [value - 1 for value in element.box(prefix)]


def _one_state(chosen: int) -> dict[str, int]:
    return {name: int(state == chosen) for state, name in enumerate(CONTACT_STATES)}


def _row_of(box: list[float] | None, boxes: list[list[float]]) -> int | None:
    if box is None or not boxes:
        return None
    overlap, row = box_ops.iou(torch.tensor(box), torch.tensor(boxes)).max(0)
    return int(row) if overlap > 0.5 else None
