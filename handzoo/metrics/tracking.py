"""Average overlap of a single-object tracker."""

from __future__ import annotations

from statistics import fmean

import torch
from torch import Tensor
from tqdm import tqdm

from handzoo import boxes as box_ops
from handzoo.data.tracking import Clip, read_clips
from handzoo.metrics.evaluation import Request
from handzoo.models.base import ZooModel
from handzoo.models.intertracker.model import InterTracker
from handzoo.models.intertracker.tracker import SiameseTracker
from handzoo.models.paper.intertracker import InterTrackerR101

Tracker = SiameseTracker | InterTracker | InterTrackerR101


def average_overlap(predicted: Tensor, labelled: Tensor) -> float:
    """Return one clip's mean IoU over the labelled frames after the first; boxes are [T, 4]."""
    known = labelled[1:].isfinite().all(1)
    return float(box_ops.iou(predicted[1:], labelled[1:])[known].mean())


@torch.no_grad()
def follow(model: Tracker, clip: Clip) -> Tensor:
    """Start from the first label and never restart. Returns a box for each frame."""
    frames = (model.encode([pixels])[0] for pixels in clip.frames())
    state = model.motion.start(next(frames), clip.boxes()[:1].to(model.device))
    boxes = [state.boxes]
    for frame in frames:
        state = model.motion.step(frame, state)
        boxes.append(state.boxes)
    return torch.cat(boxes).cpu()


def evaluate_tracking(model: ZooModel, request: Request) -> dict[str, float]:
    if not isinstance(model, Tracker) or not getattr(model.config, "tracker", True):
        raise ValueError(f"{model.name} has no motion module in use to evaluate")
    overlaps = {
        f"ao/{clip.folder.relative_to(request.data.parent)}": average_overlap(
            follow(model, clip), clip.boxes()
        )
        for clip in tqdm(read_clips(request.data), "evaluating", unit="clip")
    }
    return {"ao": fmean(overlaps.values()), **overlaps}
