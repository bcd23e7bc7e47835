"""Read photos as people save them."""

from __future__ import annotations

import io
import math
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

from handzoo.media.errors import MediaError, check_size

_PILLOW_LIMIT = Lock()


def read_photo(path: str | Path) -> Tensor:
    """Return the upright picture as uint8 sRGB [3, H, W]."""
    return read_reduced_photo(path, None)[0]


def read_reduced_photo(path: str | Path, side: int | None) -> tuple[Tensor, tuple[int, int]]:
    """Like `read_photo`, shrunk by a whole factor that leaves a longer side of at least `side`.

    Also returns the upright width and height before shrinking. JPEGs shrink as they decode.
    """
    try:
        with open_photo(path) as opened:
            width, height = opened.size
            check_size(path, width, height)
            if side is not None:
                scale = side / max(width, height)
                opened.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
            opened.load()
            # Pillow turns a TIFF itself, and then drops its tag.
            if opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            return from_pillow(opened, side), (width, height)
    except MediaError:
        raise
    except UnidentifiedImageError:
        raise MediaError(path, unreadable_cause(path, "photo")) from None
    # Pillow's plugins raise all of these for damaged files.
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise MediaError(path, f"not a readable photo ({cause})") from error


def open_photo(path: str | Path) -> Image.Image:
    """Read the header only. Pillow's own size limit is under that of phone cameras."""
    has_heic()
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@cache
def has_heic() -> bool:
    """Teach Pillow HEIC if the extra is installed."""
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


def unreadable_cause(path: str | Path, expected: str) -> str:
    if Path(path).stat().st_size == 0:
        return "the file is empty"
    hint = "" if has_heic() else '; HEIC photos need: pip install "handzoo[heic]"'
    return f"not a readable {expected}{hint}"


def from_pillow(image: Image.Image, side: int | None = None) -> Tensor:
    """Return what a viewer shows, as uint8 [3, H, W]: upright, sRGB, on white if transparent."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode == "F":
        raise ValueError("floating-point pixels have no standard range; save 8 or 16 bits")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if side is not None and (factor := max(image.size) // side) > 1:
        image = image.reduce(factor)
    if profile:
        image = _to_srgb(image, profile)
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return torch.from_numpy(np.array(rgb)).permute(2, 0, 1)


def _to_srgb(image: Image.Image, icc: bytes) -> Image.Image:
    # Viewers ignore a profile that is damaged or is for another colour space.
    with suppress(ImageCms.PyCMSError, OSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        if not ImageCms.getProfileDescription(profile).startswith("sRGB"):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    return image


def to_pillow(pixels: Tensor) -> Image.Image:
    """Return a uint8 RGB [3, H, W] tensor as a new Pillow image."""
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
