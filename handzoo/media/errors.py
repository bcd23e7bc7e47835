"""What goes wrong with a photo or video, and the size beyond which one is refused."""

from __future__ import annotations

from pathlib import Path

# The largest phone cameras take 200 megapixels.
MAX_PIXELS = 256_000_000


class MediaError(OSError):
    """A file cannot be read. The message names the file and the cause."""

    def __init__(self, path: str | Path, cause: object = None) -> None:
        # Pickling, as between a DataLoader's processes, passes the whole message as `path`.
        super().__init__(f"{path}: {cause}" if cause else path)


class NotMediaError(MediaError):
    """Nothing in the file says that it is a photo or video."""

    def __init__(self, path: str | Path, cause: str = "") -> None:
        if Path(path).is_file() and Path(path).stat().st_size == 0:
            cause = "the file is empty"
        super().__init__(path, cause or "not an image or video, or a truncated one")


def check_size(path: str | Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise MediaError(path, f"{width}x{height} is over the limit of {limit}")
