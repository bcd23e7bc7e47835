"""The `handzoo` program. Each command's module imports torch only once the command runs."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from handzoo.cli.convert import convert
from handzoo.cli.detect import detect
from handzoo.cli.doctor import doctor
from handzoo.cli.evaluate import evaluate
from handzoo.cli.export import export
from handzoo.cli.facetouch import facetouch
from handzoo.cli.import_checkpoint import import_checkpoint
from handzoo.cli.track import events, track
from handzoo.cli.train import train

COMMANDS: dict[str, Callable[..., None]] = {
    "detect": detect,
    "track": track,
    "events": events,
    "convert": convert,
    "import": import_checkpoint,
    "facetouch": facetouch,
    "train": train,
    "evaluate": evaluate,
    "export": export,
    "doctor": doctor,
}

app = typer.Typer(
    help="Find hands and what they touch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Bad files, weights, records and values all raise one of these, with a message for users."""

    @wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
        except (OSError, ValueError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(1) from error

    return guarded


for _name, _command in COMMANDS.items():
    app.command(_name)(_with_plain_errors(_command))
