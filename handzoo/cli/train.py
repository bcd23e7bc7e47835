"""handzoo train"""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from handzoo.cli import options

ACCELERATE_PRECISIONS = {"no": "float32", "bf16": "bfloat16", "fp16": "float16"}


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
    config: Annotated[
        list[str] | None,
        typer.Option(help="KEY=VALUE of the model's configuration, such as width=8; repeatable."),
    ] = None,
    accumulate: Annotated[
        int | None,
        typer.Option(min=1, help="Batches in each step.", show_default="one for each process"),
    ] = None,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        typer.Option(help="Mixed precision; auto takes bfloat16 where that is faster."),
    ] = "auto",
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Train a model. After a kill, the same command continues where it stopped."""
    from handzoo.jobs.processes import choose_device
    from handzoo.training import processes, recipes
    from handzoo.training.loop import Run

    given = {"encoder": encoder, "regime": regime}
    changes = {k: v for k, v in given.items() if v is not None} | dict(map(_setting, config or ()))
    launchers = ACCELERATE_PRECISIONS.get(os.environ.get("ACCELERATE_MIXED_PRECISION", ""), "auto")
    run = Run(
        folder=out,
        cache=cache or out / "cache",
        seed=seed,
        device=str(choose_device(device)),
        length=length,
        rate=rate or (1.0 if start is None else recipes.find_recipe(recipe).continued_rate),
        stages=tuple(stage or ()),
        accumulate=accumulate or processes.launched(),
        precision=launchers if precision == "auto" else precision,
    )
    with processes.joined(run.device):
        recipes.train(recipe, data, run, start, **changes)
        if processes.rank() == 0:
            typer.echo(
                f"Checkpoints are in {out}" if stage else f"Saved. Use it with --model {out}"
            )


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise typer.BadParameter(f"expected KEY=VALUE, got {text!r}", param_hint="--config")
    try:
        # "False" as text would count as true.
        return key, json.loads(value.lower() if value.lower() in ("true", "false") else value)
    except json.JSONDecodeError:
        return key, value
