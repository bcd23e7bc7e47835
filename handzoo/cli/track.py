"""handzoo track and handzoo events"""

from pathlib import Path
from typing import Annotated

import typer

from handzoo.cli import options

Start = Annotated[float, typer.Option(help="The probability at which an event starts.")]
Keep = Annotated[float, typer.Option(help="The probability down to which it goes on.")]
MinDuration = Annotated[float, typer.Option(help="Shorter events are dropped. In seconds.")]
MaxGap = Annotated[float, typer.Option(help="Shorter interruptions are bridged. In seconds.")]
START, KEEP, MIN_DURATION, MAX_GAP = 0.6, 0.4, 0.25, 0.5


def track(
    videos: Annotated[list[Path], typer.Argument(help="Videos and folders.", readable=False)],
    out: options.Out = Path("runs/track"),
    model: options.Model = "intertracker",
    min_score: options.MinScore = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    side: options.Side = None,
    batch: options.Batch = None,
    fps: options.Fps = None,
    draw: options.Draw = True,
    cover_faces: options.CoverFaces = False,
    tracker: Annotated[
        bool, typer.Option(help="Follow held objects with the motion module, or else by overlap.")
    ] = True,
    start: Start = START,
    keep: Keep = KEEP,
    min_duration: MinDuration = MIN_DURATION,
    max_gap: MaxGap = MAX_GAP,
) -> None:
    """Follow hands and held objects through videos, and list the contact events."""
    from handzoo.jobs.track import TrackJob
    from handzoo.video import BoutRules

    rules = BoutRules(start, keep, min_duration, max_gap)
    loaded = options.load_model(
        model, device, precision, side=side, min_score=min_score, tracker=None if tracker else False
    )
    options.run_job(TrackJob(loaded, batch, fps, draw, rules=rules), videos, out, cover_faces)


def events(
    records: Annotated[
        Path, typer.Argument(exists=True, help="A folder that `track` wrote, or one *.jsonl in it.")
    ],
    out: options.Out = Path("runs/events"),
    start: Start = START,
    keep: Keep = KEEP,
    min_duration: MinDuration = MIN_DURATION,
    max_gap: MaxGap = MAX_GAP,
) -> None:
    """Compute contact events and timelines again from saved records, without the model."""
    from handzoo.jobs.track import EVENTS, write_events
    from handzoo.video import BoutRules

    rules = BoutRules(start, keep, min_duration, max_gap)
    root = records if records.is_dir() else records.parent
    if not (files := sorted(root.rglob("[!.]*.jsonl")) if records.is_dir() else [records]):
        raise ValueError(f"{records} holds no records (*.jsonl); `handzoo track` writes them")
    count = write_events(files, root, out, rules)
    typer.echo(f"{count} event{'s' * (count != 1)} in {out / EVENTS}")
