"""How contact_rcnn_lite is trained."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import cast

from safetensors.torch import load_file
from torch import Tensor

from handzoo import zoo
from handzoo.models.contact.model import ContactRCNN
from handzoo.models.dense import DenseMap
from handzoo.models.frame import Frame, scaled
from handzoo.models.lite.first_stage import MappedFrame
from handzoo.models.lite.model import ContactRCNNLite
from handzoo.models.lite.networks import STRIDE
from handzoo.scene import Scene
from handzoo.training.hand_crops import mine_false_alarms
from handzoo.training.lite_stages import close_up_stage, frame_stage, students
from handzoo.training.lite_teacher import Teacher
from handzoo.training.loop import Run
from handzoo.training.storage import cached
from handzoo.weights import HubFile

FRAME_FILE = HubFile(
    "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    revision="331fb803779522b685cf942e15f914fb6741c1eb",
    sha256="7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
)
CLOSE_UP_FILE = HubFile(
    "timm/mobilenetv3_large_100.ra_in1k",
    revision="96f46a1c52932f27492dff66c72378eb99b443a7",
    sha256="f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
)


def start_from_imagenet(model: ContactRCNNLite, photos: Sequence[Scene]) -> None:
    trunks = model.first.network.trunk, model.hand.encoder.get_submodule("trunk")
    for trunk, file in zip(trunks, (FRAME_FILE, CLOSE_UP_FILE), strict=True):
        published = load_file(file.fetch())
        trunk.load_state_dict({key: published[key] for key in trunk.state_dict()})


def train(model: ContactRCNNLite, photos: Sequence[Scene], run: Run) -> None:
    """Two rounds, in each of which the second stage learns from the first one's mistakes.

    After `scout`, `hand` and `dense` can run side by side.
    """
    taught_by = cast(ContactRCNN, zoo.load(ContactRCNN.name))
    taught_by.to(run.device).trunk.to(run.dtype)
    teacher = Teacher(taught_by, photos, run.cache)
    run.reseed("students")
    first, second = students(model.first, model.hand)

    def scout(frame: Frame) -> dict[str, DenseMap]:
        details, inputs = scaled([frame.pixels], model.config.side, STRIDE, model.device)
        outputs = [each[0] for each in model.first.network(inputs[0][None])]
        return MappedFrame.decode(outputs, details[0], frame.width, frame.height).maps

    def alarms(stage: str) -> list[Tensor]:
        mine = partial(mine_false_alarms, scout, teacher.views)
        found: list[Tensor] = cached(run.folder / "checkpoints" / f"{stage}_alarms.pt", mine)
        return found

    run.fit(frame_stage("scout", first, teacher, epochs=2.5, rate=1.5e-3))
    if run.includes("hand") or run.includes("polish"):
        run.fit(close_up_stage("hand", second, teacher, alarms("scout"), epochs=20, rate=1e-3))
    if run.includes("dense") or run.includes("polish"):
        run.fit(frame_stage("dense", first, teacher, epochs=18, rate=1.5e-3))
    if run.includes("polish"):
        run.fit(close_up_stage("polish", second, teacher, alarms("dense"), epochs=6, rate=4e-4))
