"""The options and the steps that commands share."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from handzoo.jobs import Job
    from handzoo.models.base import ZooModel


def above_zero(value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("must be above 0")
    return value


Out = Annotated[Path, typer.Option("--out", "-o", file_okay=False, help="Folder for the results.")]
Model = Annotated[str, typer.Option(help="A zoo name, a saved folder or a Hub repo id.")]
MinScore = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="The detector's threshold.", show_default="the model's"),
]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1, ...; auto takes a GPU if present.")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16", "float16", "int8"],
    typer.Option(help="The trunk's type; auto is float16 on a GPU. `doctor` names the fastest."),
]
Side = Annotated[
    int | None,
    typer.Option(
        help="The longer side at which a picture is analysed. More suits small hands.",
        show_default="the model's",
    ),
]
Batch = Annotated[
    int | None, typer.Option(min=1, help="Pictures at a time.", show_default="1; 8 on a GPU")
]
Fps = Annotated[
    float | None,
    typer.Option(callback=above_zero, help="Frames a second to analyse.", show_default="all"),
]
Draw = Annotated[bool, typer.Option(help="Save annotated pictures and videos.")]
CoverFaces = Annotated[bool, typer.Option(help="Paint over the faces in every picture and video.")]


def load_model(model: str, device: str, precision: str = "auto", **config: Any) -> ZooModel:
    """Load for a command. A `config` value of None, an option not given, keeps the model's own."""
    from handzoo.jobs.processes import choose_device
    from handzoo.zoo import load

    given = {key: value for key, value in config.items() if value is not None}
    return load(model, device=choose_device(device), precision=precision, **given)


def run_job(job: Job, paths: Sequence[Path], out: Path, cover_faces: bool = False) -> None:
    """Run, print a summary, and exit with status 1 if any file failed."""
    from handzoo.jobs import run

    if cover_faces:
        from handzoo.jobs.facetouch import CoveredJob

        job = CoveredJob(job)
    start = time.monotonic()
    report = run(job, paths, out)
    amounts = {
        "photo": report.photos,
        "video": report.videos,
        "frame": report.frames,
        "hand": report.hands,
    }
    if report.photos or report.videos:
        done = ", ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in amounts.items() if n)
        typer.echo(f"{done} in {time.monotonic() - start:.1f} s. Results are in {out}")
    if report.already_done:
        typer.echo(f"Already done in {out}: {report.already_done}")
    if report.failures:
        typer.echo(f"Failed, as named above: {len(report.failures)}", err=True)
        raise typer.Exit(1)
