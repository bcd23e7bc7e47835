"""The papers' recipes through `handzoo train`, on shallow, narrow networks and small photos."""

import json
import os
import socket
import subprocess
import sys
import time
from functools import cache
from xml.etree.ElementTree import Element, SubElement, tostring

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import handzoo
from handzoo.boxes import iou
from handzoo.data.coco import write_coco
from handzoo.media.photos import read_photo
from handzoo.training.paper_recipes import CONTACT_DROPS, CONTACT_STEPS, CONTACT_WARMUP, stepped

PHOTOS = ("000000284991", "000000441491", "000000042528")
SMALL = {"blocks": [1, 1, 1, 1], "width": 8, "min_size": 96, "max_size": 160, "samples": 32}
SMALL |= {"proposals": 32, "anchor_sizes": [16, 24, 32, 48, 64]}
OPTIONS = ["--precision=float32", *(f"--config={key}={value}" for key, value in SMALL.items())]


@pytest.fixture(scope="module")
def photos(shared, tmp_path_factory):
    """Three real photos of a hand that holds something, shrunk, with their labels."""
    source, folder = shared / "data" / "photos", tmp_path_factory.mktemp("photos")
    (folder / "JPEGImages").mkdir()
    scenes = []
    for line in (source / "train.jsonl").read_text().splitlines():
        if any(name in line for name in PHOTOS):
            scene = handzoo.Scene.from_dict(json.loads(line))
            picture = Image.open(source / scene.source)
            picture.thumbnail((128, 128))
            scene.source = str(folder / "JPEGImages" / f"{len(scenes)}.jpg")
            picture.save(scene.source)
            scenes.append(scene.resized(*picture.size))
    return scenes


def write_voc(root, scenes, entries):
    def add(parent, fields):
        for tag, value in fields:
            child = SubElement(parent, tag)
            if isinstance(value, dict):
                add(child, value.items())
            else:
                child.text = str(value)
        return parent

    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for number, scene in enumerate(scenes):
        size = ("size", {"width": scene.width, "height": scene.height})
        annotation = add(Element("annotation"), [size, *(("object", e) for e in entries(scene))])
        (root / "Annotations" / f"{number}.xml").write_bytes(tostring(annotation))
        Image.open(scene.source).save(root / "JPEGImages" / f"{number}.jpg")
    (root / "ImageSets/Main/train.txt").write_text("\n".join(map(str, range(len(scenes)))))
    return root


def corners(box, prefix=""):
    names = ("xmin", "ymin", "xmax", "ymax")
    return {prefix + name: round(n) + 1 for name, n in zip(names, box.tolist(), strict=True)}


def doh_entries(scene):
    (hand,), (held,) = scene.hands.boxes, scene.objects.boxes
    labels = {"contactstate": 3, "handside": int(scene.hands.right), **corners(held, "obj")}
    yield {"name": "hand", "bndbox": corners(hand), **labels}
    yield {"name": "targetobject", "bndbox": corners(held)}


def contacthands_entries(scene):
    """The outline is the box's upper left half, and left hands are made to touch a person too."""
    box = corners(scene.hands.boxes[0])
    x1, y1, x2, y2 = box.values()
    outline = {"x1": x1, "y1": y1, "x2": x2, "y2": y1, "x3": x1, "y3": y2, "x4": x1, "y4": y2}
    state = f"0,0,{1 - int(scene.hands.right)},1"
    yield {"name": "hand", "bndbox": box | outline, "contact_state": state}


@pytest.fixture(scope="module")
def trained(photos, command, tmp_path_factory):
    """Each configuration overfitted, each on another format. Gives the model's and data's paths."""

    @cache
    def train(name):
        folder, options = tmp_path_factory.mktemp(name), OPTIONS
        if name == "contact_rcnn_r101":
            data = write_voc(folder / "data", photos, contacthands_entries)
            length, rate = 700 / CONTACT_STEPS, 4
            # With the long side as the limit, the recipe's six scales are one.
            changes = ("anchor_sizes=[16,32,48,64,96]", "min_size=160", "max_size=128")
            options = [*OPTIONS, *(f"--config={change}" for change in changes)]
        elif name == "doh_detector":
            data, length, rate = write_voc(folder / "data", photos, doh_entries), 25, 15
        else:
            write_coco(photos, data := folder / "coco.json")
            length, rate = 25, 15
        out = folder / "model"
        command("train", name, data, "-o", out, "--length", length, "--rate", rate, *options)
        return out, data

    return train


def evaluated(command, model, data, *options):
    printed = command("evaluate", data, "--model", model, *options)
    return json.loads(printed[printed.index("{") :])


def test_contact_rcnn_r101_overfits(trained, command, photos):
    folder, data = trained("contact_rcnn_r101")
    figures = evaluated(command, folder, data)
    assert [figures[name] for name in ("hand_ap", "person_ap", "object_ap")] == [1, 1, 1]
    model = handzoo.load(folder)
    for labels in photos:
        hands = model.predict(labels.source).hands
        assert (hands.contact[0] > 0.5).tolist() == [0, 0, 1 - int(labels.hands.right), 1]
        assert hands.masks[0, 2:12, 2:12].mean() > 0.5 > hands.masks[0, 18:, 18:].mean()


@pytest.mark.parametrize("name", ["doh_detector", "intertracker_r101"])
def test_hand_object_detectors_overfit(trained, command, photos, name):
    folder, data = trained(name)
    figures = evaluated(command, folder, data)
    assert {figures[f"{n}_ap"] for n in ("hand", "hand_side", "hand_state", "object")} == {1}
    # The protocol links to objects from a score of 0.1, where a faint copy of one can win or lose
    # by the processor's rounding. So links are judged at the model's own threshold.
    model = handzoo.load(folder)
    for labels in photos:
        linked = model.predict(labels.source).touched_boxes()[0]
        assert iou(linked, labels.touched_boxes()[0]) > 0.5


@pytest.fixture(scope="module")
def sequence(photos, tmp_path_factory):
    """A GOT-10k split of one photo that slides to the right, and a video of it at rest."""
    root, labels = tmp_path_factory.mktemp("got10k"), photos[0]
    (root / "slide").mkdir()
    (root / "list.txt").write_text("slide\n")
    picture = Image.open(labels.source)
    frames = [picture.rotate(0, translate=(4 * n, 0)) for n in range(6)]
    x1, y1, x2, y2 = labels.objects.boxes[0].tolist()
    lines = [f"{x1 + 4 * n},{y1},{x2 - x1},{y2 - y1}\n" for n in range(6)]
    (root / "slide" / "groundtruth.txt").write_text("".join(lines))
    for number, frame in enumerate(frames, 1):
        frame.save(root / "slide" / f"{number:08}.jpg")
    # An animated PNG merges equal frames.
    still = [picture.point(lambda v, n=n: v + n) for n in range(6)]
    still[0].save(root / "still.png", save_all=True, append_images=still[1:], duration=100)
    return root


@pytest.fixture(scope="module")
def with_motion(trained, sequence, command, tmp_path_factory):
    out, detector = tmp_path_factory.mktemp("motion"), trained("intertracker_r101")[0]
    options = ["--from", detector, "--length", 100 / 25_000, "--precision=float32"]
    command("train", "intertracker_r101_motion", sequence, "-o", out, *options)
    return out


def test_the_second_stage_learns_to_track_on_a_frozen_detector(
    trained, with_motion, sequence, command
):
    before, after = map(handzoo.load, (trained("intertracker_r101")[0], with_motion))
    assert (before.config.tracker, after.config.tracker) == (False, True)
    old, new = before.state_dict(), after.state_dict()
    assert {key.split(".")[0] for key in old if not torch.equal(old[key], new[key])} == {"motion"}
    # A box that stays where it started scores 0.53.
    assert evaluated(command, with_motion, sequence, "--protocol", "tracking")["ao"] > 0.7


@pytest.mark.parametrize("name", ["contact_rcnn_r101", "doh_detector", "intertracker_r101"])
def test_detect_and_track(trained, with_motion, sequence, photos, command, tmp_path, name):
    model = with_motion if name == "intertracker_r101" else trained(name)[0]
    command("detect", photos[0].source, "--model", model, "-o", tmp_path / "detect")
    (scene,) = handzoo.read_records(tmp_path / "detect")
    assert handzoo.boxes.iou(scene.hands.boxes[0], photos[0].hands.boxes[0]) > 0.5

    command("track", sequence / "still.png", "--model", model, "-o", tmp_path / "track")
    frames = list(handzoo.read_records(tmp_path / "track"))
    assert len(frames) == 6
    assert len({int(frame.hands.ids[0]) for frame in frames} - {-1}) == 1
    if name != "contact_rcnn_r101":
        held = {int(frame.objects.ids[frame.hands.object[0]]) for frame in frames}
        assert len(held) == 1 and held != {-1}
    assert ",object," in (tmp_path / "track" / "events.csv").read_text()


@pytest.mark.parametrize("name", ["contact_rcnn_r101", "doh_detector", "intertracker_r101"])
@torch.no_grad()
def test_a_batch_equals_its_single_images(trained, photos, name):
    model = handzoo.load(trained(name)[0], min_score=0.05)
    images = [read_photo(scene.source) for scene in photos]
    images += [images[0].flip(2), images[0][:, :1], images[0][:, :2, :2]]
    options = {"objects": lambda some: [{"boxes": [[0, 0, 50, 40]]}] * len(some)}
    options = options if name == "contact_rcnn_r101" else {}
    assert model([], **options) == []
    for image, together in zip(images, model(images, **options), strict=True):
        alone = model.predict(image, **options)
        for part in ("hands", "objects"):
            columns = (
                vars(getattr(scene, part) or handzoo.scene.Regions()) for scene in (together, alone)
            )
            torch.testing.assert_close(*columns, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", ["contact_rcnn_r101", "doh_detector", "intertracker_r101"])
def test_a_photo_with_no_hands_trains(name):
    model = handzoo.load(name, weights=None, **SMALL)
    options = {"objects": [[]]} if name == "contact_rcnn_r101" else {}
    with torch.autocast("cpu", torch.bfloat16):
        losses = model.loss([torch.rand(3, 40, 50)], [handzoo.Scene(50, 40)], **options)
    assert {name for name, value in losses.items() if value != 0} == {"rpn", "class"}
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_what_cannot_be_trained_is_refused(photos, sequence, command, tmp_path):
    data = write_voc(tmp_path / "data", photos, contacthands_entries)
    refusals = {
        "no hand in this data is linked": ["doh_detector", data],
        "give its folder as --from": ["intertracker_r101_motion", sequence],
        "blocks must be four counts": ["doh_detector", data, "--config", "blocks=2"],
    }
    for number, (message, arguments) in enumerate(refusals.items()):
        out = tmp_path / str(number)
        assert message in command("train", *OPTIONS, *arguments, "-o", out, status=1)


def test_contacthands_schedule():
    schedule = stepped(CONTACT_DROPS, CONTACT_WARMUP)
    rates = [schedule(step, CONTACT_STEPS) for step in (0, 999, 79_999, 80_000, 180_000, 200_000)]
    assert rates == pytest.approx([1e-3, 1, 1, 0.1, 0.01, 1e-3])


def test_two_processes_that_are_killed_end_where_one_unbroken_does(photos, command, tmp_path):
    """Two batches a step are shared out or accumulated; either way the gradients are the same."""
    data = write_voc(tmp_path / "data", photos, doh_entries)
    arguments = ["train", "doh_detector", str(data), *OPTIONS, "--length=4", "--rate=5", "-o"]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        command(*arguments, tmp_path / "one", "--accumulate=2")
    finally:
        torch.set_num_threads(threads)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    (script := tmp_path / "eager.py").write_text(
        "from handzoo.cli import app\nfrom handzoo.training import loop\n"
        "loop.CHECKPOINT_SECONDS = 0\napp()\n"
    )
    killed = subprocess.Popen(
        [sys.executable, script, *arguments, tmp_path / "two", "--accumulate=2"], env=environment
    )
    checkpoint = tmp_path / "two" / "checkpoints" / "detector.pt"
    while killed.poll() is None and not checkpoint.exists():
        time.sleep(0.02)
    killed.kill()
    killed.wait()
    assert 0 < torch.load(checkpoint)["step"] < 48

    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch = [sys.executable, *torchrun, f"--master-port={port}", "-m", "handzoo"]
    subprocess.run(
        [*launch, *arguments, tmp_path / "two"], env=environment, check=True, timeout=500
    )
    one, two = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=0, rtol=0)
