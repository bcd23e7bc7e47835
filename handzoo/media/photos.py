"""Read photos as people save them."""

from __future__ import annotations

import io
import math
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

from handzoo.media.errors import MediaError, NotMediaError, check_size

# Pillow also claims MPEG video and data files, and hands PostScript to another program.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
HEIC_ADVICE = "to read HEIC, run: pip install pillow-heif"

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
        advice = "" if has_heic() else f"not an image, or a HEIC one; {HEIC_ADVICE}"
        raise NotMediaError(path, advice) from None
    except Exception as error:  # Pillow's plugins raise many types for damaged files.
        cause = getattr(error, "strerror", None) or error
        raise MediaError(path, f"not a readable image ({cause})") from error


def open_photo(path: str | Path) -> Image.Image:
    """Read the header only. Pillow's own size limit is under that of phone cameras."""
    formats = (*FORMATS, "HEIF") if has_heic() else FORMATS
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=formats)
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
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return torch.from_numpy(np.array(rgb)).permute(2, 0, 1)


@lru_cache(maxsize=8)
def _to_srgb(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for sRGB itself, and for a damaged or unsuited profile, which viewers ignore."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(icc), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        probe = np.array([list(product((40, 128, 220), repeat=3))], np.uint8)
        moved = np.asarray(transform.apply(Image.fromarray(probe)), int) - probe
        if np.abs(moved).max() <= 1:
            return None
    return transform


def to_pillow(pixels: Tensor) -> Image.Image:
    """Return a uint8 RGB [3, H, W] tensor as a new Pillow image."""
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
