"""The table of evaluations, and running a model over labelled photos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

from tqdm import tqdm

from handzoo.data.photos import read_labelled_photos
from handzoo.metrics.contact import contact_metrics
from handzoo.metrics.interaction import interaction_metrics
from handzoo.models.base import ZooModel
from handzoo.scene import Scene

# Average precision needs the unlikely detections too.
RANKING_MIN_SCORE = 0.05


@dataclass(frozen=True)
class Request:
    data: Path
    sets: Sequence[str] = ()
    """Keep only the records whose `set` is one of these."""
    plots: Path | None = None
    """A folder for the pictures that an evaluation draws."""


# Each takes the model and a Request, and returns named figures. Imported when it runs.
EVALUATIONS = {
    "touch": "handzoo.metrics.touch:evaluate_touch",
    "tracking": "handzoo.metrics.tracking:evaluate_tracking",
    "something_else": "handzoo.metrics.video_links:evaluate_video_links",
    "contact": "handzoo.metrics.evaluation:evaluate_contact",
    "interaction": "handzoo.metrics.evaluation:evaluate_interaction",
    "contacthands": "handzoo.metrics.official:evaluate_contacthands",
    "100doh": "handzoo.metrics.official:evaluate_doh",
}
DEFAULT_EVALUATIONS = {
    "facetouch": "touch",
    "siamese_tracker": "tracking",
    "contact_rcnn": "contact",
    "contact_rcnn_lite": "contact",
    "intertracker": "interaction",
    "contact_rcnn_r101": "contacthands",
    "intertracker_r101": "100doh",
    "doh_detector": "100doh",
}


def evaluate(model: ZooModel, request: Request, protocol: str | None = None) -> dict[str, float]:
    protocol = protocol or DEFAULT_EVALUATIONS[model.name]
    if protocol not in EVALUATIONS:
        raise ValueError(f"there is no protocol {protocol}; there are {', '.join(EVALUATIONS)}")
    figures: dict[str, float] = resolve_name(EVALUATIONS[protocol])(model, request)
    return figures


def predict_photos(
    model: ZooModel, labels: Sequence[Scene], min_score: float = RANKING_MIN_SCORE
) -> list[Scene]:
    """Predict each labelled photo, in the pixels that its labels use."""
    own_score, model.min_score = model.min_score, min_score
    try:
        return [
            replace(model.predict(str(photo.source)), image=None)
            .resized(photo.width, photo.height)
            .to("cpu")
            for photo in tqdm(labels, "evaluating", unit="photo")
        ]
    finally:
        model.min_score = own_score


def evaluate_contact(model: ZooModel, request: Request) -> dict[str, float]:
    labels = read_labelled_photos(request.data, request.sets)
    return contact_metrics(predict_photos(model, labels), labels)


def evaluate_interaction(model: ZooModel, request: Request) -> dict[str, float]:
    labels = read_labelled_photos(request.data, request.sets)
    return interaction_metrics(predict_photos(model, labels), labels)
