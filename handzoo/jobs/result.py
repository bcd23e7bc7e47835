"""One input's outputs, and the receipt that says what they were made from."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from handzoo.atomic import replacing
from handzoo.weights import file_sha256

BOOKKEEPING = ".handzoo"
RECORDS = ".jsonl"
INCOMPLETE = ".jsonl.incomplete"
# File systems allow 255 bytes, and the outputs' suffixes need some.
MAX_NAME_BYTES = 200


def write_json(path: Path, value: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def _stamp(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def fingerprint(path: Path) -> dict[str, Any]:
    return {"stamp": _stamp(path), "sha256": file_sha256(path)}


def _is_unchanged(path: Path, then: dict[str, Any]) -> bool:
    return _stamp(path) == then["stamp"] or file_sha256(path) == then["sha256"]


@dataclass(frozen=True)
class Result:
    folder: Path
    name: str

    @staticmethod
    def of(source: Path, folder: Path) -> Result:
        name, raw = source.name, os.fsencode(source.name)
        if len(raw) > MAX_NAME_BYTES or name.startswith("."):
            name = f"{hashlib.sha256(raw).hexdigest()[:12]}-{name[-40:]}"
        return Result(folder, name)

    @staticmethod
    def all_in(folder: Path) -> list[Result]:
        receipts = sorted(folder.glob(f"{BOOKKEEPING}/*.receipt"))
        return [Result(folder, receipt.stem) for receipt in receipts]

    def path(self, suffix: str = RECORDS) -> Path:
        return self.folder / (self.name + suffix)

    def is_corrected(self) -> bool:
        """Whether the records are not as they were written."""
        receipt = self._receipt()
        return self.path().exists() and not (
            receipt and _is_unchanged(self.path(), receipt["records"])
        )

    def is_from(self, source: Path) -> bool:
        receipt = self._receipt()
        return bool(receipt) and _is_unchanged(source, receipt["input"])

    def is_complete(self, drawn: bool) -> bool:
        receipt = self._receipt()
        enough = bool(receipt) and receipt["drawn"] >= drawn
        return enough and all(self.path(suffix).exists() for suffix in receipt["outputs"])

    def clear(self) -> Path | None:
        """Remove the outputs. Corrected records are renamed instead; returns their new path."""
        kept = None
        if self.is_corrected():
            names = (self.path(f"{RECORDS}.corrected-{n}") for n in count(1))
            kept = self.path().rename(next(name for name in names if not name.exists()))
        for suffix in (RECORDS, INCOMPLETE, *self._receipt().get("outputs", ())):
            self.path(suffix).unlink(missing_ok=True)
        self._private(".receipt").unlink(missing_ok=True)
        return kept

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty hidden folder in which to write files named `output.suffix`."""
        stage = self._private(".stage")
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        try:
            yield stage
        finally:
            shutil.rmtree(stage)

    def commit(self, stage: Path, records: Path, source: dict[str, Any], drawn: bool) -> None:
        """Publish the staged outputs and `records`, made from an input of fingerprint `source`."""
        staged = {path.name.removeprefix("output"): path for path in stage.glob("output.*")}
        staged[RECORDS] = records
        receipt = {"input": source, "records": fingerprint(records), "drawn": drawn}
        # The receipt goes first and the records last: a kill between them reads as unfinished.
        write_json(stage / "receipt", receipt | {"outputs": list(staged)})
        (stage / "receipt").replace(self._private(".receipt"))
        for suffix, path in staged.items():
            path.replace(self.path(suffix))

    def _private(self, suffix: str) -> Path:
        return self.folder / BOOKKEEPING / (self.name + suffix)

    def _receipt(self) -> dict[str, Any]:
        path = self._private(".receipt")
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
