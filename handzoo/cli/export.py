"""handzoo export"""

import logging
import warnings
from pathlib import Path
from typing import Annotated

import typer

from handzoo.cli import options


def export(
    model: options.Model = "contact_rcnn",
    out: Annotated[
        Path, typer.Option("--out", "-o", help="A file named *.onnx, or else a folder.")
    ] = Path("runs/export"),
    min_score: options.MinScore = None,
    side: options.Side = None,
) -> None:
    """Write contact_rcnn, contact_rcnn_lite or siamese_tracker as ONNX. It takes about a minute."""
    from handzoo.export import export_onnx

    loaded = options.load_model(model, "cpu", min_score=min_score, side=side)
    path = out if out.suffix.lower() == ".onnx" else out / f"{loaded.name}.onnx"
    # The exporter's remarks are about its own internals, and users can act on none of them.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for file in export_onnx(loaded, path):
            typer.echo(f"Wrote {file}")
