"""handzoo import"""

from pathlib import Path
from typing import Annotated

import typer


def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(help="The authors' .pth file.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", file_okay=False, help="The new model folder.")
    ],
) -> None:
    """Convert a ContactHands or 100DOH checkpoint into a folder that --model accepts."""
    from handzoo.models.paper.authors import read_checkpoint
    from handzoo.weights import FILE_NAME, Checkpoint, digest

    imported = read_checkpoint(checkpoint)
    model, existing = imported.model, out / FILE_NAME
    if existing.exists() and digest(Checkpoint.read(existing).tensors) != model.weights_hash():
        raise ValueError(f"{out} already holds another model; choose a new folder")
    model.save_pretrained(out)
    typer.echo(
        f"Saved this {imported.title} checkpoint as {model.name} in {out}. "
        f"Of its {imported.converted + imported.redundant} tensors, {imported.converted} were "
        f"converted and {imported.redundant} are constants or counters that need no copy."
    )
