"""Annotated pictures and full-size masks."""

from handzoo.drawing.masks import paste_masks
from handzoo.drawing.scenes import STATE_COLOURS, draw

__all__ = ["STATE_COLOURS", "draw", "paste_masks"]
