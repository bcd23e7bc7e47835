"""Each feature through each interface, on an input and on one about ten times as large.

python benchmarks/interfaces.py PHOTO... [--only start | crowd | photo | video | files]...

The first photo fills every input but the crowd, which is made of the hands in all of them.
"""

import argparse
import re
import shutil
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import torch
from PIL import Image, ImageChops, ImageOps
from processes import cost_of
from timing import markdown_table, time_in_turn

import handzoo
from handzoo import boxes as box_ops
from handzoo.media.photos import from_pillow, read_photo, to_pillow
from handzoo.media.video_writer import VideoWriter

CHECKOUT = Path(__file__).resolve().parents[1]
DETECTORS = ("contact_rcnn", "contact_rcnn_lite", "intertracker", "facetouch")
LITE = "--model", "contact_rcnn_lite"
CELL = 72


def start(pictures, folder):
    hub = f"import torch; torch.hub.load({str(CHECKOUT)!r}, 'contact_rcnn', source='local')"
    programs = {
        "`import handzoo`": ["-c", "import handzoo"],
        "`handzoo --help`": ["-m", "handzoo", "--help"],
        "`import torch, torchvision` alone": ["-c", "import torch, torchvision"],
        "`handzoo.load`": ["-c", "import handzoo; handzoo.load('contact_rcnn')"],
        "`torch.hub.load`": ["-c", hub],
        "`handzoo detect`": ["-m", "handzoo", "detect", "-o", folder / "default"],
        "`handzoo detect`, lite": ["-m", "handzoo", "detect", "-o", folder / "lite", *LITE],
    }
    rows = ([name, *cost_of(*program)[:2]] for name, program in programs.items())
    print(markdown_table(["From a new process", "Seconds", "Peak MB"], rows))


def crowd(pictures, folder):
    model, tiles = handzoo.load("contact_rcnn", min_score=0.7), []
    for picture in pictures:
        windows = box_ops.grow(box_ops.squares(model.predict(picture).hands.boxes), 1.9)
        tiles += [picture.crop(window).resize((CELL, CELL)) for window in windows.tolist()]
    crowds, boxes = [], []
    for count in (5, 50):
        canvas = Image.new("RGB", (9 * CELL, 6 * CELL), "gray")
        corners = [(n % 9 * CELL, n // 9 * CELL) for n in range(count)]
        for tile, corner in zip(cycle(tiles), corners):
            canvas.paste(tile, corner)
        crowds.append(from_pillow(canvas))
        boxes.append([[x, y, x + CELL, y + CELL] for x, y in corners])

    def row(name, found, calls):
        small, large = time_in_turn(dict(enumerate(calls)), seconds=0.5).values()
        return name, found, small, large, large / small

    rows = []
    for name in DETECTORS:
        model = handzoo.load(name)
        scenes = [model.predict(each) for each in crowds]
        found = ", ".join(str(len(scene.hands)) for scene in scenes)
        rows.append(row(f"`{name}`", found, [partial(model.predict, each) for each in crowds]))
        if name == "intertracker":
            rows.append(row("`scene.draw`", found, [scene.draw for scene in scenes]))
    tracker = handzoo.load("siamese_tracker")
    states = map(tracker.start, crowds, boxes)
    steps = [partial(tracker.step, *each) for each in zip(crowds, states, strict=True)]
    rows.append(row("`siamese_tracker`, a step", "5, 50", steps))
    print(markdown_table(["Python", "Found", "5 hands, ms", "50 hands, ms", "Growth"], rows))


def commands(title, variants, inputs, folder):
    """Print what each command reports as its time, which leaves out start-up."""
    rows = []
    for name, (command, *options) in variants.items():
        costs = [
            cost_of("-m", "handzoo", command, path, "-o", mkdtemp(dir=folder), *options)
            for path in inputs
        ]
        small, large = (float(re.search(r" in ([\d.]+) s", cost.printed)[1]) for cost in costs)
        rows.append([name, small, large, *(cost.megabytes for cost in costs)])
    print(markdown_table([title, "Small, s", "Large, s", "Small, MB", "Large, MB"], rows))


def photo(pictures, folder):
    paths = []
    for size in ((2530, 1900), (8000, 6000)):
        paths.append(folder / f"{size[0]}.jpg")
        grain = Image.effect_noise(size, 8).convert("RGB")
        ImageChops.add(ImageOps.fit(pictures[0], size), grain, offset=-128).save(
            paths[-1], quality=90
        )
    variants = {"`detect`": ["detect"], "`facetouch`": ["facetouch"]}
    commands("4.8 and 48 megapixels", variants, paths, folder)
    model = handzoo.load("contact_rcnn")
    times = time_in_turn({path: partial(model.predict, path) for path in paths}, seconds=0.5)
    print("`predict(path)`: {:.0f} and {:.0f} ms".format(*times.values()))


def video(pictures, folder):
    def clips(frames):
        paths = []
        for size in ((640, 360), (1920, 1080)):
            paths.append(folder / f"{frames}-{size[1]}.mp4")
            frame = ImageOps.pad(pictures[0], size)
            with VideoWriter(paths[-1], 30) as writer:
                for index in range(frames):
                    shift = abs(index % 20 - 10) * size[0] // 200
                    writer.write(ImageChops.offset(frame, shift, 0), index / 30)
        return paths

    names = "detect", "track", "facetouch"
    commands("10 frames of 360p and 1080p", {f"`{n}`": [n] for n in names}, clips(10), folder)
    variants = {f"`{name}`, lite": [name, *LITE] for name in names}
    variants["`detect --no-draw`, lite"] = ["detect", "--no-draw", *LITE]
    commands("100 frames of 360p and 1080p", variants, clips(100), folder)


def files(pictures, folder):
    ImageOps.contain(pictures[0], (640, 480)).save(folder / "one.jpg")
    folders = [folder / "500", folder / "5000"]
    for each in folders:
        each.mkdir()
        for index in range(int(each.name)):
            shutil.copy(folder / "one.jpg", each / f"{index}.jpg")
    commands("500 and 5,000 photos", {"`detect`, lite": ["detect", *LITE]}, folders, folder)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, crowd, photo, video, files)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--only", action="append", choices=parts)
    arguments = parser.parse_args()
    pictures = [to_pillow(read_photo(path)) for path in arguments.photos]
    for name in arguments.only or parts:
        with TemporaryDirectory() as scratch, torch.no_grad():
            parts[name](pictures, Path(scratch))
        print(flush=True)
