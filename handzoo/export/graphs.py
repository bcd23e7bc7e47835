"""The models as functions of tensors alone. Each calls the code that `predict` or `step` runs."""

from __future__ import annotations

from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from handzoo.models.base import FrameModel, ZooModel
from handzoo.models.facetouch.touch_model import TouchModel
from handzoo.models.intertracker.motion import TrackState
from handzoo.models.intertracker.tracker import SiameseTracker

DETECTOR_OUTPUTS: dict[str, dict[str, tuple[str, ...]]] = {
    "contact_rcnn": {"hands": ("boxes", "scores", "contact", "right", "masks")},
    "contact_rcnn_lite": {
        "hands": ("boxes", "scores", "contact", "right"),
        "faces": ("boxes", "scores", "touch"),
    },
}
STATE = tuple(column.name for column in fields(TrackState) if column.name != "ids")


@dataclass
class Graph:
    module: nn.Module
    example: dict[str, Tensor]
    outputs: list[str]


class Detect(nn.Module):
    def __init__(self, model: FrameModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, nothing: list[Tensor]) -> list[Tensor]:
        (scene,) = self.model.analyse(self.model.encode([image.permute(2, 0, 1)]))
        parts = DETECTOR_OUTPUTS[self.model.name].items()
        return [getattr(getattr(scene, part), name) for part, names in parts for name in names]


class Track(nn.Module):
    """Starts tracks when given only boxes, and moves them on when given the whole state."""

    def __init__(self, model: SiameseTracker) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, columns: list[Tensor]) -> list[Tensor]:
        (frame,) = self.model.encode([image.permute(2, 0, 1)])
        if len(columns) == 1:
            state = self.model.motion.start(frame, columns[0])
        else:
            state = self.model.motion.step(
                frame, TrackState(**dict(zip(STATE, columns, strict=True)))
            )
        return [getattr(state, name) for name in STATE]


def graphs_of(model: ZooModel) -> dict[str, Graph]:
    """Return the model's graphs, by what each adds to the file's name."""
    image = torch.zeros(480, 640, 3, dtype=torch.uint8)
    if isinstance(model, SiameseTracker):
        state = model.start(image.permute(2, 0, 1), [[10, 10, 90, 90]] * 3)
        columns = {name: getattr(state, name).clone() for name in STATE}
        outputs = [f"next_{name}" for name in STATE]
        return {
            ".start": Graph(Track(model), {"image": image, "boxes": state.boxes}, outputs),
            ".step": Graph(Track(model), {"image": image, **columns}, outputs),
        }
    if not isinstance(model, FrameModel) or model.name not in DETECTOR_OUTPUTS:
        known = ", ".join([*DETECTOR_OUTPUTS, SiameseTracker.name])
        raise ValueError(f"{model.name} cannot be exported; these can: {known}")
    if isinstance(model, TouchModel) and model.covers_faces:
        raise ValueError("the face cover cannot be exported; load the model with cover_faces=False")
    parts = DETECTOR_OUTPUTS[model.name].items()
    outputs = [f"{part[:-1]}_{name}" for part, names in parts for name in names]
    return {"": Graph(Detect(model), {"image": image}, outputs)}
