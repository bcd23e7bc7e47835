"""What goes wrong with a photo or video, and the size beyond which one is refused."""

from __future__ import annotations

from pathlib import Path

# The largest phone cameras take 200 megapixels.
MAX_PIXELS = 256_000_000


class MediaError(OSError):
    """A file cannot be read. The message names the file and the cause."""

    def __init__(self, path: str | Path, cause: object = None) -> None:
        super().__init__(f"{path}: {cause}" if cause else path)


def check_size(path: str | Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise MediaError(path, f"{width}x{height} is over the limit of {limit}")
