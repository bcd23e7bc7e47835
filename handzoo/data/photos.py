"""Labelled photos: JSON Lines records, with people from COCO's annotations where there are any."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from torchvision.ops import box_convert

from handzoo.data.formats import read_any_labels
from handzoo.records import RecordError
from handzoo.scene import People, Scene


def read_labelled_photos(path: Path, sets: Collection[str] = ()) -> list[Scene]:
    """Read records, COCO JSON or a VOC list, keeping only the records of `sets` if given.

    A `coco.json` beside the file adds people to the photos that it covers.
    """
    photos = [each for each in read_any_labels(path) if not sets or each.extra.get("set") in sets]
    if not photos:
        raise RecordError(f"{path} has no records" + (f" of set {', '.join(sets)}" if sets else ""))
    if path.suffix == ".jsonl" and (coco := path.with_name("coco.json")).is_file():
        add_coco_people(photos, coco)
    return photos


def add_coco_people(photos: Sequence[Scene], path: Path) -> None:
    """Fill in `bodies` for the photos that a COCO annotation file covers."""
    coco = json.loads(path.read_bytes())
    (person,) = (entry["id"] for entry in coco["categories"] if entry["name"] == "person")
    boxes = defaultdict(list)
    for entry in coco["annotations"]:
        if entry["category_id"] == person and not entry.get("iscrowd"):
            boxes[entry["image_id"]].append(entry["bbox"])
    ids = {str((path.parent / e["file_name"]).absolute()): e["id"] for e in coco["images"]}
    for photo in photos:
        if photo.source in ids and photo.bodies is None:
            corners = torch.tensor(boxes[ids[photo.source]]).float().view(-1, 4)
            photo.bodies = People(box_convert(corners, "xywh", "xyxy"))
