"""COCO JSON. What COCO has no field for goes in each annotation's `attributes`."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from handzoo.atomic import replacing
from handzoo.data.masks import polygon_mask, run_length_mask, run_lengths
from handzoo.records import RecordError, from_record
from handzoo.scene import Scene

CATEGORIES = {"hands": "hand", "objects": "object", "faces": "face", "bodies": "person"}
PARTS = {name: part for part, name in CATEGORIES.items()} | {"targetobject": "objects"}
SIDES = {"lefthand": "left", "righthand": "right"}
ATTRIBUTES = ("side", "contact", "portable", "on_face", "touch")
PLACE: tuple[str, ...] = ("width", "height", "frame", "time")
ROW_KEYS = {"score": "score", "track_id": "id"}


def write_coco(scenes: Iterable[Scene], path: Path) -> None:
    """Absolute sources are written relative to `path`. Areas to ignore become crowds of hands."""
    category_ids = {part: number for number, part in enumerate(CATEGORIES, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    labelled = set()
    for image_id, scene in enumerate(scenes, 1):
        record, source = scene.to_dict(), scene.source or ""
        name = os.path.relpath(source, path.parent) if os.path.isabs(source) else source
        place = {key: record[key] for key in PLACE if key in record}
        images.append({"id": image_id, "file_name": Path(name).as_posix(), **place})
        labelled |= record.keys() & CATEGORIES.keys()
        first_object = len(annotations) + len(scene.hands) + 1
        crowds = [("hands", {"box": box, "iscrowd": 1}) for box in record.get("ignore", ())]
        rows = [(part, row) for part in CATEGORIES for row in record.get(part, ())]
        for index, (part, row) in enumerate(rows + crowds):
            entry = {"id": len(annotations) + 1, "image_id": image_id}
            entry |= {"category_id": category_ids[part], **_annotation(row, first_object)}
            if row.get("mask"):
                entry |= _segmentation(scene, index)
            annotations.append(entry)
    categories = [
        {"id": category_ids[p], "name": n} for p, n in CATEGORIES.items() if p in labelled
    ]
    with replacing(path) as partial:
        content = {"info": {}, "categories": categories, "images": images}
        partial.write_text(json.dumps(content | {"annotations": annotations}), encoding="utf-8")


def _annotation(row: dict[str, Any], first_object: int) -> dict[str, Any]:
    x1, y1, x2, y2 = row["box"]
    width, height = round(x2 - x1, 2), round(y2 - y1, 2)
    entry = {"bbox": [x1, y1, width, height], "area": round(width * height, 2)}
    entry |= {"iscrowd": row.get("iscrowd", 0)}
    attributes = {key: row[key] for key in ATTRIBUTES if key in row}
    if "object" in row:
        attributes["object"] = None if row["object"] is None else first_object + row["object"]
    optional = {"score": row.get("score"), "track_id": row.get("id"), "attributes": attributes}
    return entry | {key: value for key, value in optional.items() if value not in (None, {})}


def _segmentation(scene: Scene, hand: int) -> dict[str, Any]:
    (pixels,) = Scene(scene.width, scene.height, scene.hands[[hand]]).paste_masks()
    encoded = {"size": [scene.height, scene.width], "counts": run_lengths(pixels)}
    return {"segmentation": encoded, "area": int(pixels.sum())}


@contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except KeyError as key:
        raise RecordError(f"{place}: {key} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise RecordError(f"{place}: {error}") from None


def _lower_keys(entry: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in entry.items()}


def _text(entry: dict[str, Any], key: str) -> str:
    if not isinstance(value := entry[key], str):
        raise ValueError(f"{key} is {json.dumps(value):.60}: expected text")
    return value.strip()


def _number(value: Any) -> Any:
    """Some tools write numbers as text. Whatever else this is, the record's checks name it."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def read_coco(path: Path) -> list[Scene]:
    """Read hands, touched objects, faces and people. Other categories are left out."""
    with _at(path):
        coco = json.loads(path.read_bytes(), object_hook=_lower_keys)
        if not isinstance(coco, dict):
            raise ValueError("expected a JSON object with images, annotations and categories")
        lists = {key: list(coco[key]) for key in ("categories", "images", "annotations")}
    names, images = {}, {}
    for index, category in enumerate(lists["categories"]):
        with _at(f"{path}: categories[{index}]"):
            names[category["id"]] = "".join(filter(str.isalpha, _text(category, "name").lower()))
    parts = {key: "hands" if name in SIDES else PARTS.get(name) for key, name in names.items()}
    if "hands" not in parts.values():
        raise RecordError(f'{path}: categories: none is named "hand", "left hand" or "right hand"')
    for index, image in enumerate(lists["images"]):
        with _at(f"{path}: images[{index}]"):
            if image["id"] in images:
                raise ValueError(f"id {image['id']} is used twice")
            images[image["id"]] = _empty_record(path, image, filter(None, parts.values()))
    masks = defaultdict(list)
    for index, entry in enumerate(lists["annotations"]):
        with _at(f"{path}: annotations[{index}]"):
            for key, known in (("image_id", images), ("category_id", names)):
                if entry[key] not in known:
                    raise ValueError(f"{key} is {entry[key]!r}, which nothing has as its id")
            if (part := parts[entry["category_id"]]) is None:
                continue
            record, row = images[entry["image_id"]], _row(entry, names[entry["category_id"]])
            if entry.get("iscrowd") in (1, "1"):
                record.setdefault("ignore", []).append(row["box"])
                continue
            record[part].append(row)
            if part == "hands":
                masks[entry["image_id"]].append(_mask(entry.get("segmentation"), row["box"]))
    scenes = []
    for image_id, record in images.items():
        with _at(f"{path}: image {image_id}"):
            scenes.append(from_record(_with_links(record)))
        if any(mask.isfinite().all() for mask in masks[image_id]):
            scenes[-1].hands.masks = torch.stack(masks[image_id])
    return scenes


def _empty_record(path: Path, image: dict[str, Any], parts: Iterable[str]) -> dict[str, Any]:
    folder, name = path.absolute().parent, _text(image, "file_name").replace("\\", "/")
    split = path.stem.rpartition("_")[2]
    folders = (folder, folder / "images", folder.parent / split, folder.parent / "images")
    source = next(filter(Path.is_file, (each / name for each in folders)), folder / name)
    place = {key: _number(image.get(key)) for key in PLACE}
    return {"source": os.path.normpath(source), **place, **{part: [] for part in parts}}


def _row(entry: dict[str, Any], category: str) -> dict[str, Any]:
    bbox = entry["bbox"]
    try:
        x, y, width, height = map(float, bbox)
    except (TypeError, ValueError):
        width = height = -1
    if not (width >= 0 and height >= 0):
        raise ValueError(f"bbox is {bbox!r:.60}: expected [x, y, width, height]")
    attributes = entry.get("attributes") or {}
    row = {key: _number(attributes[key]) for key in (*ATTRIBUTES, "object") if key in attributes}
    if side := SIDES.get(category, row.get("side")):
        row["side"] = str(side).strip().lower()
    row |= {"box": [x, y, x + width, y + height], "annotation": _number(entry.get("id"))}
    return row | {ours: _number(entry[key]) for key, ours in ROW_KEYS.items() if key in entry}


def _mask(segmentation: Any, box: list[float]) -> Tensor:
    with _at("segmentation"):
        if isinstance(segmentation, dict):
            return run_length_mask(segmentation["counts"], segmentation["size"], torch.tensor(box))
        return polygon_mask([polygon for polygon in segmentation or () if polygon], box)


def _with_links(record: dict[str, Any]) -> dict[str, Any]:
    """Turn the annotation id of each hand's object into its row."""
    rows = {row["annotation"]: number for number, row in enumerate(record.get("objects", ()))}
    for hand in record["hands"]:
        if (link := hand.get("object")) is not None:
            if link not in rows:
                raise ValueError(f"attributes.object is {link!r}: not the id of an object in it")
            hand["object"] = rows[link]
    return record
