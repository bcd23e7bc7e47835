"""handzoo train"""

from pathlib import Path
from typing import Annotated

import typer

from handzoo.cli import options


def train(
    recipe: Annotated[str, typer.Argument(help="What to train, such as contact_rcnn.")],
    data: Annotated[Path, typer.Argument(exists=True, help="Labelled records or a data set.")],
    out: options.Out,
    start: Annotated[
        str | None,
        typer.Option("--from", help="Fine-tune this zoo name, folder or Hub repo id."),
    ] = None,
    cache: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Folder for encoded photos.", show_default="OUT/cache"),
    ] = None,
    stage: Annotated[
        list[str] | None, typer.Option(help="Run only this stage, and save no model; repeatable.")
    ] = None,
    length: Annotated[
        float, typer.Option(callback=options.above_zero, help="Multiplies the epochs.")
    ] = 1.0,
    rate: Annotated[
        float | None,
        typer.Option(
            callback=options.above_zero,
            help="Multiplies the learning rates.",
            show_default="1; 0.1 with --from",
        ),
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="facetouch: the classifier's encoder, such as imagesig.")
    ] = None,
    regime: Annotated[
        str | None, typer.Option(help="facetouch: contrastive, the default, or supervised.")
    ] = None,
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Train a model. After a kill, the same command continues where it stopped."""
    from handzoo.jobs.processes import choose_device
    from handzoo.training import recipes
    from handzoo.training.loop import Run

    run = Run(
        folder=out,
        cache=cache or out / "cache",
        seed=seed,
        device=str(choose_device(device)),
        length=length,
        rate=rate or (1.0 if start is None else 0.1),
        stages=tuple(stage or ()),
    )
    config = {"encoder": encoder, "regime": regime}
    recipes.train(recipe, data, run, start, **{k: v for k, v in config.items() if v is not None})
    typer.echo(f"Checkpoints are in {out}" if stage else f"Saved. Use it with --model {out}")
