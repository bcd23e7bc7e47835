"""ONNX Runtime against PyTorch."""

import json

import onnxruntime
import pytest
import torch
from torchvision.transforms.v2.functional import resize
from typer.testing import CliRunner

import handzoo
from handzoo import boxes as box_ops
from handzoo.cli import app
from handzoo.cli.detect import SAMPLE
from handzoo.export import export_onnx
from handzoo.export.graphs import DETECTOR_OUTPUTS, STATE
from handzoo.media.photos import read_photo

# At these sizes no resizing is needed, which the two libraries round differently.
TRUNK_SIZES = {"contact_rcnn": [392, 518], "contact_rcnn_lite": [384, 512]}


def export(name, out):
    result = CliRunner().invoke(app, ["export", "--model", name, "-o", str(out)])
    assert result.exit_code == 0, result.output
    return [line.removeprefix("Wrote ") for line in result.stdout.splitlines()]


def run(session, picture, **inputs):
    inputs["image"] = picture.permute(1, 2, 0).contiguous()
    results = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(torch.from_numpy, results), strict=True))


@pytest.fixture(scope="module", params=list(DETECTOR_OUTPUTS))
def detector(request, tmp_path_factory):
    (path,) = export(request.param, tmp_path_factory.mktemp("onnx"))
    return handzoo.load(request.param), onnxruntime.InferenceSession(path)


def assert_same_scene(model, session, picture):
    scene, outputs = model.predict(picture), run(session, picture)
    exact = list(picture.shape[1:]) == TRUNK_SIZES[model.name]
    for part, names in DETECTOR_OUTPUTS[model.name].items():
        wanted, boxes = getattr(scene, part), outputs[f"{part[:-1]}_boxes"]
        assert boxes.shape == wanted.boxes.shape
        # Near ties in score may come in either order.
        rows = torch.cdist(wanted.boxes, boxes).argmin(1) if len(boxes) else []
        assert (box_ops.iou(boxes[rows], wanted.boxes) > (0.999 if exact else 0.9)).all()
        for name in names[1:]:
            found, margin = outputs[f"{part[:-1]}_{name}"][rows], 1e-3 if exact else 0.15
            torch.testing.assert_close(found, getattr(wanted, name), atol=margin, rtol=0)
    return scene


@pytest.mark.parametrize("size", [(480, 640), (1, 1), (3, 2000)])
def test_a_detector_with_nothing_to_find(detector, size):
    assert not assert_same_scene(*detector, torch.full((3, *size), 128, dtype=torch.uint8)).hands


def test_a_detector_on_the_sample(detector):
    assert_same_scene(*detector, read_photo(SAMPLE))
    model, session = detector
    about = json.loads(session.get_modelmeta().custom_metadata_map["handzoo"])
    assert (about["format_version"], about["weights_sha256"]) == (1, model.weights_hash())


@pytest.mark.parametrize(
    ("count", "size"), [(1, None), (7, None), (7, [480, 640]), (7, [1440, 1920])]
)
def test_a_detector_with_hands(detector, shared, count, size):
    photo = read_photo(shared / "data/videos/demo/coco_286523_phone_call.jpg")
    tile = resize(photo[:, 270:586, 317:633], [160, 160])
    picture = torch.full((3, 480, 640), 128, dtype=torch.uint8)
    for place in range(count):
        y, x = (160 * n for n in divmod(place, 4))
        picture[:, y : y + 160, x : x + 160] = tile
    picture = resize(picture, size or TRUNK_SIZES[detector[0].name])
    assert len(assert_same_scene(*detector, picture).hands) == count


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    paths = export("siamese_tracker", tmp_path_factory.mktemp("onnx") / "follow.onnx")
    assert [path.rpartition("follow")[2] for path in paths] == [".start.onnx", ".step.onnx"]
    return handzoo.load("siamese_tracker"), *map(onnxruntime.InferenceSession, paths)


@pytest.mark.parametrize("count", [0, 1, 7])
def test_the_tracker(tracker, count):
    model, start, step = tracker
    first = read_photo(SAMPLE)[:, :400]
    corners = torch.tensor([170.0, 70]) + 18 * torch.arange(count)[:, None]
    boxes = torch.cat([corners, corners + 80], 1)
    state, outputs = model.start(first, boxes), run(start, first, boxes=boxes)
    # A small move, a jump that needs the whole-picture search, and a frame without the objects.
    for picture in (first.roll((4, 7), (1, 2)), first.roll((4, 130), (1, 2)), first * 0):
        state = model.step(picture, state)
        outputs = run(step, picture, **{name: outputs[f"next_{name}"] for name in STATE})
        torch.testing.assert_close(outputs["next_scores"], state.scores, atol=0.03, rtol=0)
        if picture.any():
            torch.testing.assert_close(outputs["next_boxes"], state.boxes, atol=1.0, rtol=0)


def test_what_cannot_be_exported_is_named(tmp_path):
    with pytest.raises(ValueError, match="intertracker cannot be exported; these can: contact_"):
        export_onnx(handzoo.load("intertracker"), tmp_path / "model.onnx")
    with pytest.raises(ValueError, match="float32"):
        export_onnx(handzoo.load("contact_rcnn", precision="bfloat16"), tmp_path / "model.onnx")
    with pytest.raises(ValueError, match="face cover"):
        export_onnx(handzoo.load("contact_rcnn_lite", cover_faces=True), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
