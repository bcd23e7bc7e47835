"""Face-touch labels, as records or as photos sorted into `touch/` and `no_touch/`."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from handzoo.data.photos import read_labelled_photos
from handzoo.media.errors import MediaError
from handzoo.media.files import find_media, is_video
from handzoo.media.photos import read_reduced_photo
from handzoo.scene import Scene

FOLDERS = {"touch": 1, "no_touch": 0}


def read_touch_photos(path: Path, sets: Collection[str] = ()) -> list[Scene]:
    """A sorted photo has no boxes, and its label in `extra["touch"]`."""
    if not any((path / name).is_dir() for name in FOLDERS):
        return read_labelled_photos(path, sets)
    photos = []
    for name, touch in FOLDERS.items():
        files = list(find_media(path / name, lambda _: False, _fail))
        if not files:
            raise MediaError(path / name, "holds no photos; both touch and no_touch need some")
        for file in files:
            if is_video(file):
                raise MediaError(file, "is a video; these folders take photos")
            _, (width, height) = read_reduced_photo(file, 64)
            photos.append(Scene(width, height, source=str(file.absolute()), extra={"touch": touch}))
    return photos


def is_sorted_photo(labels: Scene) -> bool:
    return labels.faces is None and "touch" in labels.extra


def _fail(error: MediaError) -> None:
    raise error
