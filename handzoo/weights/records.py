"""Where each zoo model's weights are: packaged beside their card, or published on the Hub."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

from handzoo.atomic import replacing
from handzoo.weights.hub import HubFile

PUBLISHED = "published.json"


def packaged_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def read_record(folder: Path, name: str) -> Path | HubFile:
    published = json.loads((folder / PUBLISHED).read_bytes())
    return HubFile(**published[name]) if name in published else packaged_file(folder, name)


def write_record(folder: Path, name: str, file: HubFile | None) -> None:
    """Point `name` at a Hub file, or with None at its packaged file."""
    published = json.loads((folder / PUBLISHED).read_bytes())
    published.pop(name, None)
    if file is not None:
        published[name] = asdict(file)
    with replacing(folder / PUBLISHED) as partial:
        partial.write_text(json.dumps(published, indent=1, sort_keys=True) + "\n", encoding="utf-8")
