"""Training on from other weights, and the loop's mixed precision."""

import json
import math

import pytest
import timm
import torch
from PIL import Image

import handzoo
from handzoo.cli.detect import SAMPLE
from handzoo.models.paper.resnet import IMAGENET_FILES, RESNET50, ResNet
from handzoo.models.trunk import normalise
from handzoo.training.loop import Run, Stage


def test_corrected_records_of_a_photo_and_a_video_are_learnt(command, shared, tmp_path):
    picture = Image.open(shared / "data/photos/images/coco-people_000000284991.webp").reduce(3)
    (inputs := tmp_path / "inputs").mkdir()
    picture.save(inputs / "photo.png")
    picture.point(lambda value: value + 5).save(inputs / "clip.png", append_images=[picture])
    command("detect", inputs, "-o", tmp_path / "found", "--no-draw")
    for file in (tmp_path / "found").rglob("*.jsonl"):
        records = [json.loads(line) for line in file.read_text().splitlines()]
        for hand in (hand for record in records for hand in record["hands"]):
            hand["contact"] = {"none": 0, "self": 0, "person": 1, "object": 0}
        file.write_text("\n".join(map(json.dumps, records)))

    options = ["--from", "contact_rcnn", "--rate", 0.5, "--length", 0.7]
    command("train", "contact_rcnn", tmp_path / "found", "-o", tmp_path / "tuned", *options)
    before, after = (
        handzoo.load(model).predict(picture).hands for model in ("contact_rcnn", tmp_path / "tuned")
    )
    assert before.contact[0, 2] < 0.5 < after.contact[0, 2]
    assert handzoo.boxes.iou(before.boxes[0], after.boxes[0]) > 0.5
    assert len(list((tmp_path / "tuned" / "cache" / "frames").iterdir())) == 2


@torch.no_grad()
def test_imagenet_weights_give_the_published_features():
    published = timm.create_model("resnet50", checkpoint_path=IMAGENET_FILES[RESNET50].fetch())
    ours = ResNet(RESNET50, 64, stride_first=False)
    ours.load_imagenet()
    pixels = handzoo.media.photos.read_photo(SAMPLE)[None, :, 100:164, 100:164].float()
    bgr = pixels.flip(1) - torch.tensor([103.53, 116.28, 123.675])[:, None, None]
    wanted = published.eval().forward_features(normalise(pixels))
    torch.testing.assert_close(ours.layer4(ours(bgr)[-1]), wanted, atol=1e-3, rtol=1e-3)


def line(factor=1.0):
    module, types = torch.nn.Linear(1, 1), set()

    def loss(batch, epoch):
        output = module(torch.ones(1, 1))
        types.add(output.dtype)
        return {"error": factor * (output.float() - 3).square().sum()}

    return Stage("line", module, [0], loss, torch.optim.SGD(module.parameters(), 0.2), 60, 1), types


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_mixed_precision_trains_float32_weights(tmp_path, precision):
    stage, types = line()
    Run(tmp_path, tmp_path, precision=precision).fit(stage)
    assert types == {getattr(torch, precision)}
    assert stage.module(torch.ones(1)).item() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_run_that_diverges_stops_and_saves_nothing(tmp_path, precision):
    with pytest.raises(ValueError, match="diverged"):
        Run(tmp_path, tmp_path, precision=precision).fit(line(math.nan)[0])
    assert not list(tmp_path.iterdir())
