"""What is drawn for each part of a scene."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from handzoo import boxes as box_ops
from handzoo.drawing.canvas import Canvas, Colour
from handzoo.media.photos import to_pillow
from handzoo.media.pixels import Picture, to_pixels
from handzoo.records import to_record
from handzoo.scene import Scene

# After Okabe and Ito's palette for colour-blind readers, lightened to carry dark text.
STATE_COLOURS: dict[str, Colour] = {
    "none": (86, 190, 245),
    "self": (245, 228, 66),
    "person": (240, 140, 200),
    "object": (40, 214, 160),
}
NEUTRAL = (228, 231, 236)
TOUCHING = (255, 135, 60)

Row = dict[str, Any]


@torch.no_grad()
def draw(scene: Scene, image: Picture | None = None) -> Image.Image:
    """Return an annotated copy of `image`, by default of `scene.image`. Any scale will do."""
    source = scene.image if image is None else image
    if source is None:
        raise ValueError("this scene holds no picture; pass one, as in scene.draw(path)")
    picture = to_pillow(to_pixels(source))
    scene = scene.to("cpu").resized(*picture.size)
    scene = scene.map_regions(lambda r: replace(r, boxes=box_ops.clip(r.boxes, *picture.size)))
    hands = scene.hands
    record = to_record(replace(scene, hands=replace(hands, masks=None)))
    faces = [] if scene.faces is None else [scene.faces.boxes]
    canvas = Canvas(picture, torch.cat([hands.boxes, *faces]))
    labels: list[tuple[Row, list[str], Colour]] = []

    for part, noun in (("bodies", "person"), ("faces", "face")):
        for row in record.get(part, ()):
            touching = (row.get("touch") or 0) >= 0.5
            colour = TOUCHING if touching else NEUTRAL
            canvas.box(_box(row), colour, thin=part == "bodies" or not touching)
            name = f"{noun}{_id(row)}"
            texts = [f"{name}: touch {row['touch']:.0%}", "touch"] if touching else [name]
            labels.append((row, texts, colour))

    # Objects that no hand touches are only candidates, and are left out.
    for index in sorted({row.get("object") for row in record["hands"]} - {None}):
        row = record["objects"][index]
        canvas.box(_box(row), NEUTRAL)
        labels.append((row, [f"object{_id(row)}"] if _id(row) else [], NEUTRAL))

    for index, row in enumerate(record["hands"]):
        texts, colour = _describe_hand(row)
        if hands.masks is not None:
            canvas.mask(hands.masks[index], _box(row), colour)
        canvas.box(_box(row), colour)
        if row.get("object") is not None:
            target = box_ops.centres(_box(record["objects"][row["object"]]))
            canvas.link(target.clamp(*_box(row).view(2, 2)), target, colour)
        labels.append((row, texts, colour))

    # Hands choose their room first.
    for row, texts, colour in reversed(labels):
        canvas.label(_box(row), texts, colour)
    return picture


def _describe_hand(hand: Row) -> tuple[list[str], Colour]:
    """Return a full label and a short one, and the colour of the likeliest state."""
    name = f"{hand.get('side') or 'hand'}{_id(hand)}"
    chances = {state: p for state, p in (hand.get("contact") or {}).items() if p is not None}
    if not any(chances.values()):
        return [name], NEUTRAL
    best, *others = sorted(chances, key=chances.__getitem__, reverse=True)
    also = [state for state in others if state != "none" and chances[state] >= 0.5]
    chance = "" if hand.get("score") is None else f" {chances[best]:.0%}"
    states = f"no contact{chance}" if best == "none" else " + ".join([best + chance, *also])
    return [f"{name}: {states}", f"{best}{_id(hand)}"], STATE_COLOURS[best]


def _box(row: Row) -> torch.Tensor:
    return torch.tensor(row["box"])


def _id(row: Row) -> str:
    return "" if row.get("id") is None else f" #{row['id']}"
