"""Find photos and videos by their content, since extensions are often wrong or missing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import UnidentifiedImageError

from handzoo.media.errors import MediaError, NotMediaError
from handzoo.media.photos import open_photo

# A file with one of these names is meant as media, so failing to read it is worth an error.
MEDIA_SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv"),
    *(".flv", ".3gp"),
}


def is_video(path: str | Path) -> bool:
    """Tell a video or animation from a photo; raise `MediaError` for a file that is neither."""
    try:
        with open_photo(path) as opened:
            return opened.format in ("GIF", "PNG") and getattr(opened, "is_animated", False)
    except UnidentifiedImageError:
        from handzoo.media.video import video_info

        video_info(path)
        return True
    except Exception:  # A photo with a fault, which reading it will name.
        return False


def find_media(
    folder: Path, skip: Callable[[Path], bool], on_error: Callable[[MediaError], None]
) -> Iterator[Path]:
    """Yield the photos and videos under `folder` in order of name.

    Leaves out hidden files and folders, and the subfolders for which `skip` is true.
    """
    seen = set()

    def unlisted(error: OSError) -> None:
        on_error(MediaError(error.filename, error.strerror))

    for parent, folders, names in os.walk(folder, onerror=unlisted, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and not skip(Path(parent, n)))
        paths = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        yield from filter(_is_meant_as_media, paths)


def _is_meant_as_media(path: Path) -> bool:
    if path.suffix.lower() in MEDIA_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        is_video(path)
    except MediaError as error:
        return not isinstance(error, NotMediaError)
    return True
