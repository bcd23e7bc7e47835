"""Text files with one entry a line, and the files that they name in any letter case."""

from __future__ import annotations

from pathlib import Path

from handzoo.records import RecordError


def read_lines(file: Path) -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, each with its number from 1."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise RecordError(f"{file}: save the file as UTF-8") from None
    return [(number, text) for number, line in enumerate(lines, 1) if (text := line.strip())]


def read_names(file: Path) -> list[tuple[int, str]]:
    """Like `read_lines`, for a list that must name something."""
    if not (names := read_lines(file)):
        raise RecordError(f"{file} is empty; expected one name a line")
    return names


def files_by_name(folder: Path) -> dict[str, Path]:
    """Return the folder's entries under their case-folded names."""
    return {entry.name.casefold(): entry for entry in folder.iterdir()}
