"""handzoo convert"""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer


def convert(
    data: Annotated[
        Path,
        typer.Argument(exists=True, help="Records, COCO JSON, or a VOC list such as test.txt."),
    ],
    to: Annotated[Literal["coco", "mot", "records"], typer.Option(help="The format to write.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new file; for mot, a new folder.")],
) -> None:
    """Write results or labels as COCO JSON, MOT text or records."""
    from handzoo.atomic import replacing
    from handzoo.data.coco import write_coco
    from handzoo.data.formats import read_other_format
    from handzoo.data.mot import write_mot
    from handzoo.records import read_records

    if out.exists() and not (to == "mot" and out.is_dir() and not any(out.iterdir())):
        raise ValueError(f"{out} exists already; choose a new name")
    scenes = read_other_format(data)
    if scenes is None:
        scenes, beside = list(read_records(data)), data if data.is_dir() else data.parent
        for scene in scenes:
            if scene.source is not None:
                scene.source = str(Path(scene.extra.pop("root", beside), scene.source).absolute())
    if to == "records":
        with replacing(out) as partial:
            lines = (json.dumps(scene.to_dict()) + "\n" for scene in scenes)
            partial.write_text("".join(lines), encoding="utf-8")
    else:
        (write_coco if to == "coco" else write_mot)(scenes, out)
    typer.echo(f"Wrote {out}")
