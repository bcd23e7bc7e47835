"""The OUT folder: one set of settings, and one subfolder for each folder of inputs."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from handzoo.jobs.result import BOOKKEEPING, Result, write_json

FORMAT_VERSION = 1
SETTINGS = "run.json"
ORIGIN = f"{BOOKKEEPING}/origin.json"


def holds_results(folder: Path) -> bool:
    return os.path.exists(folder / ORIGIN)


class OutFolder:
    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.lock = FileLock(path / f"{BOOKKEEPING}.lock")

    def results(self) -> list[Result]:
        return [result for folder in self._folders() for result in Result.all_in(folder)]

    def place(self, titles: Mapping[Path, str]) -> dict[Path, Result]:
        """Give each input its place: the one it had, or else in a new folder named by its title."""
        homes = self._homes()
        numbers: dict[str, count[int]] = defaultdict(lambda: count(1))
        own_folders = {folder.resolve() for folder in self._folders()}
        results = {}
        for source, title in titles.items():
            origin = source.parent.resolve()
            if {origin, source.resolve().parent} & own_folders:
                raise ValueError(f"{source} is among the results in {self.path}; use another -o")
            if origin not in homes:
                names = (title if n == 1 else f"{title}-{n}" for n in numbers[title])
                homes[origin] = next(p for name in names if not (p := self.path / name).exists())
                relative = os.path.relpath(origin, self.path.resolve())
                write_json(homes[origin] / ORIGIN, {"absolute": str(origin), "relative": relative})
            results[source] = Result.of(source, homes[origin])
        return results

    def adopt(
        self, settings: dict[str, Any], redone: set[Result], say: Callable[[str], None]
    ) -> None:
        """Make `settings` the folder's, provided that no result of other settings would remain."""
        path = self.path / SETTINGS
        new = json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
        old = json.loads(path.read_bytes()) if path.exists() else {}
        if old == new:
            return
        if old and "weights_sha256" not in old:
            raise ValueError(f"{path} is not handzoo's and would be overwritten; use another -o")
        stale = [result for result in self.results() if not result.is_corrected()]
        if stale:
            changes = ", ".join(_changes(old, new))
            if old.get("command") != new["command"] or not redone.issuperset(stale):
                raise ValueError(
                    f"{self.path} holds results of other settings ({changes}) that this run "
                    "would not replace. Use another -o, so that the two do not mix."
                )
            say(f"Settings changed ({changes}), so the results in {self.path} are made again.")
        for result in stale:
            result.clear()
        write_json(path, new)

    def _folders(self) -> list[Path]:
        return sorted(filter(holds_results, self.path.iterdir()))

    def _homes(self) -> dict[Path, Path]:
        homes = {}
        for folder in self._folders():
            saved = json.loads((folder / ORIGIN).read_bytes())
            if os.path.exists(saved["absolute"]):
                homes[Path(saved["absolute"])] = folder
            else:  # The inputs may have moved together with OUT.
                homes.setdefault((self.path / saved["relative"]).resolve(), folder)
        return homes


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    old, new = (settings | settings.get("config", {}) | {"config": 0} for settings in (old, new))
    keys = [key for key in new | old if old.get(key) != new.get(key)]
    return [f"{key} {old.get(key)!s:.16} -> {new.get(key)!s:.16}" for key in keys[:3]]
