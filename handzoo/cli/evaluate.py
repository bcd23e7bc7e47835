"""handzoo evaluate"""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from handzoo.cli import options


def evaluate(
    data: Annotated[Path, typer.Argument(exists=True, help="Labelled records or a data set.")],
    model: options.Model = "contact_rcnn",
    sets: Annotated[
        list[str] | None, typer.Option("--set", help="Only the records of this set; repeatable.")
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            help="Which figures to compute. contacthands and 100doh are those data sets' own.",
            show_default="the model's",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", file_okay=False, help="Folder for metrics.json and plots."),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    side: options.Side = None,
) -> None:
    """Measure a model on labelled data, and print the figures as JSON."""
    from handzoo.atomic import replacing
    from handzoo.metrics import evaluation

    loaded = options.load_model(model, device, precision, side=side)
    figures = evaluation.evaluate(loaded, evaluation.Request(data, sets or (), out), protocol)
    rounded = {name: None if math.isnan(n) else round(n, 4) for name, n in figures.items()}
    text = json.dumps(rounded, indent=1)
    typer.echo(text)
    if out is not None:
        with replacing(out / "metrics.json") as partial:
            partial.write_text(text + "\n", encoding="utf-8")
