"""Write H.264 in MP4 with the source's timestamps."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image

from handzoo.media.video import BT709

TIME_BASE = Fraction(1, 90_000)


class VideoWriter:
    """Use in a `with` block. `rate` is nominal: it sets only how long the last frame lasts."""

    def __init__(self, path: str | Path, rate: float | Fraction = 30) -> None:
        self._container = av.open(str(Path(path).absolute()), "w", format="mp4")
        self._stream = self._container.add_stream(
            "libx264",
            Fraction(rate).limit_denominator(1001),
            # With B-frames, MP4 misstates the duration of a video whose rate varies.
            {"preset": "veryfast", "crf": "20", "bf": "0"},
        )
        encoder = self._stream.codec_context
        encoder.time_base = self._stream.time_base = TIME_BASE
        encoder.pix_fmt, encoder.color_range = "yuv420p", ColorRange.MPEG
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
        encoder.thread_type, encoder.thread_count = "AUTO", torch.get_num_threads()
        self._scaler = VideoReformatter()
        self._last_stamp = -1

    def write(self, picture: Image.Image, time: float) -> None:
        """Show `picture` from `time` seconds. An odd width or height grows by one pixel."""
        rgb = np.asarray(picture.convert("RGB"))
        if picture.width % 2 or picture.height % 2:
            rgb = np.pad(rgb, [(0, picture.height % 2), (0, picture.width % 2), (0, 0)], "edge")
        if self._last_stamp < 0:
            encoder = self._stream.codec_context
            encoder.height, encoder.width = rgb.shape[:2]
        frame = self._scaler.reformat(
            av.VideoFrame.from_ndarray(rgb, "rgb24"),
            format="yuv420p",
            dst_colorspace=BT709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._last_stamp = max(round(time / TIME_BASE), self._last_stamp + 1)
        frame.pts, frame.time_base = self._last_stamp, TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, *error: object) -> None:
        with self._container:
            if self._last_stamp >= 0:
                self._container.mux(self._stream.encode(None))
