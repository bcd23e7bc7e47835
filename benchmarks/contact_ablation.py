"""Retrain contact_rcnn's contact head without each attention, and measure every variant.

Usage: python benchmarks/contact_ablation.py TRAIN.jsonl VAL.jsonl FOLDER [CACHE]
"""

import sys
from pathlib import Path

import torch
from timing import markdown_table

import handzoo
from handzoo.data.photos import read_labelled_photos
from handzoo.media.photos import read_photo
from handzoo.metrics.contact import contact_metrics
from handzoo.metrics.evaluation import RANKING_MIN_SCORE
from handzoo.models.contact.context_head import ContextHead, Pairing, find_neighbours
from handzoo.models.contact.detector import CLOSE_UP_SHARE
from handzoo.scene import Hands, Scene
from handzoo.training.hand_stages import context_stage, remembered_neighbours
from handzoo.training.loop import Run
from handzoo.training.views import ViewCache

EVERYDAY = ("coco-people", "osie")
ABLATIONS = {
    "No affinity": {"affinity": False},
    "No spatial": {"spatial": False},
    "Neither": {"affinity": False, "spatial": False},
}


def train_variants(model, photos, run):
    views = ViewCache(photos, model.trunk, run.cache / "views")
    neighbours = remembered_neighbours(model.detector.dense, views)
    heads = {"Both (shipped)": model.detector.context}
    for name, switches in ABLATIONS.items():
        run.reseed("initial weights")
        heads[name] = ContextHead(**switches)
        run.fit(context_stage(name, heads[name], views, neighbours))
    return heads


@torch.no_grad()
def measure(model, heads, labels):
    """Yield a row per head: its figures alone, then the mAP as contact_rcnn blends it."""
    scenes = {(name, share): [] for name in heads for share in (0, CLOSE_UP_SHARE)}
    for photo in labels:
        (frame,) = model.encode([read_photo(photo.source)])
        (found,) = model.detector(model.trunk, [frame], RANKING_MIN_SCORE)
        pairing = Pairing(frame, found.hands.boxes, find_neighbours(found.maps))
        logits = {name: head([pairing]) for name, head in heads.items()}
        for (name, share), predictions in scenes.items():
            contact = logits[name].lerp(found.close_ups.contact, share).sigmoid()
            hands = Hands(found.hands.boxes, found.hands.scores, contact=contact)
            predictions.append(Scene(photo.width, photo.height, hands))
    for name in heads:
        _, *alone = contact_metrics(scenes[name, 0], labels).values()
        yield [name, *alone, contact_metrics(scenes[name, CLOSE_UP_SHARE], labels)["contact_map"]]


def main(train, val, folder, cache=None):
    model = handzoo.load("contact_rcnn")
    run = Run(folder, cache or folder / "cache")
    heads = train_variants(model, read_labelled_photos(train), run)
    rows = measure(model, heads, read_labelled_photos(val, EVERYDAY))
    header = ["Attention", "mAP", "None", "Self", "Person", "Object", "mAP with the close-up"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
