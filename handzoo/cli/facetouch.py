"""handzoo facetouch"""

from pathlib import Path
from typing import Annotated

import typer

from handzoo.cli import options
from handzoo.cli.track import Keep, MaxGap, MinDuration, Start


def facetouch(
    paths: Annotated[
        list[Path], typer.Argument(help="Photos, videos and folders.", readable=False)
    ],
    out: options.Out = Path("runs/facetouch"),
    model: options.Model = "facetouch",
    min_score: options.MinScore = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    side: options.Side = None,
    batch: options.Batch = None,
    fps: options.Fps = None,
    draw: options.Draw = True,
    gradcam: Annotated[bool, typer.Option(help="Show where each touch was seen.")] = False,
    start: Start = 0.5,
    keep: Keep = 0.35,
    min_duration: MinDuration = 0.1,
    max_gap: MaxGap = 0.25,
) -> None:
    """Count each person's face touches. Every picture and video written has its faces covered."""
    from handzoo.jobs.facetouch import FaceTouchJob
    from handzoo.models.facetouch.touch_model import TouchModel
    from handzoo.video import BoutRules

    rules = BoutRules(start, keep, min_duration, max_gap)
    loaded = options.load_model(model, device, precision, side=side, min_score=min_score)
    if not isinstance(loaded, TouchModel):
        raise ValueError(
            f"{model} is a {loaded.name}, and this command needs a facetouch model "
            "or a contact_rcnn_lite"
        )
    options.run_job(FaceTouchJob(loaded, batch, fps, draw, gradcam, rules), paths, out)
