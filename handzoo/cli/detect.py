"""handzoo detect"""

from pathlib import Path
from typing import Annotated

import typer

from handzoo.cli import options

SAMPLE = Path(__file__).parents[1] / "samples" / "camera.png"
DEFAULT_OUT = Path("runs/detect")


def detect(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Photos, videos and folders.", show_default="a bundled photo", readable=False
        ),
    ] = None,
    out: options.Out = DEFAULT_OUT,
    model: options.Model = "contact_rcnn",
    min_score: options.MinScore = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    side: options.Side = None,
    batch: options.Batch = None,
    fps: options.Fps = None,
    draw: options.Draw = True,
    cover_faces: options.CoverFaces = False,
) -> None:
    """Find hands and their contact states in photos and videos."""
    from handzoo.jobs import Job

    if not paths and out == DEFAULT_OUT:
        # Or the sample's record would later be counted among the user's own.
        out = out.with_name("sample")
    loaded = options.load_model(model, device, precision, side=side, min_score=min_score)
    options.run_job(Job(loaded, batch, fps, draw), paths or [SAMPLE], out, cover_faces)
