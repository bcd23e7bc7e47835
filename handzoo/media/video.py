"""Read a video as a player shows it: upright, with square pixels, at its own timestamps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from torch import Tensor

from handzoo.media.errors import MediaError, NotMediaError, check_size
from handzoo.media.photos import HEIC_ADVICE

# FFmpeg also "plays" text, playlists and half-recognised still pictures.
NOT_VIDEO = {"tty", "bin", "xbin", "adf", "idf", "concat", "hls", "dash", "image2", "ico"}
HEIC_BRANDS = {"heic", "heix", "mif1"}
HDR_TRANSFERS = (16, 18)
BT709 = 1
MAX_DECODER_THREADS = 4
# Whole files' last packets and declared durations differ by a few audio frames.
END_SLACK_SECONDS = 0.2
# Before 19, which Python 3.10 cannot have, PyAV refuses a title that is not UTF-8 unless told.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


@dataclass(frozen=True)
class VideoFrame:
    pixels: Tensor
    """uint8 RGB [3, H, W]; every frame of a video has the size of its first."""
    index: int
    """Counts the source's frames from 0, including those that `fps` skips."""
    time: float
    """Seconds from the first frame."""


@dataclass(frozen=True)
class VideoInfo:
    rate: Fraction
    """The nominal frames a second. Timestamps may differ from it."""
    duration: float | None


def video_info(path: str | Path) -> VideoInfo:
    """Read the header only."""
    with _opened(path) as (container, stream):
        return VideoInfo(_rate(stream), _duration(container, stream))


def read_video(path: str | Path, fps: float | None = None) -> Iterator[VideoFrame]:
    """Yield every frame, or with `fps` the one nearest to each of `fps` instants a second.

    A damaged or cut file yields its frames up to the fault, then raises `MediaError`.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise ValueError(f"fps must be above 0, got {fps}")
    with _opened(path) as (container, stream):
        step = 1 / _rate(stream)
        convert, last_slot = None, -1
        for index, (frame, time) in enumerate(_timed_frames(path, container, stream)):
            convert = convert or _converter(path, frame, stream)
            slot = index if fps is None else math.floor((time + 0.49 * step) * fps)
            if slot > last_slot:
                last_slot = slot
                yield VideoFrame(convert(frame), index, round(time, 6))
        if convert is None:
            raise MediaError(path, "truncated or corrupt: no frame can be decoded")


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol.
        container = av.open(
            str(Path(path).absolute()), "r", options={"protocol_whitelist": "file"}, **ANY_TAGS
        )
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise MediaError(path, error.strerror) from None
    except av.FFmpegError:
        raise NotMediaError(path) from None
    with container:
        if container.format.name in NOT_VIDEO or container.format.name.endswith("_pipe"):
            raise NotMediaError(path)
        if container.metadata.get("major_brand") in HEIC_BRANDS:
            raise MediaError(path, f"a HEIC photo; {HEIC_ADVICE}")
        cover = av.stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if not stream.disposition & cover]
        if not streams:
            raise NotMediaError(path, "no video stream")
        if (decoder := streams[0].codec_context) is None:
            raise MediaError(path, "FFmpeg has no decoder for its video stream")
        check_size(path, decoder.width, decoder.height)
        decoder.thread_type = "AUTO"
        decoder.thread_count = min(torch.get_num_threads(), MAX_DECODER_THREADS)
        try:
            yield container, streams[0]
        except av.FFmpegError as error:
            raise MediaError(path, f"truncated or corrupt ({error.strerror})") from error


def _rate(stream: av.VideoStream) -> Fraction:
    rate = stream.guessed_rate
    return Fraction(rate.numerator, rate.denominator) if rate else Fraction(30)


def _duration(container: InputContainer, stream: av.VideoStream) -> float | None:
    if container.format.name == "avi" and stream.frames and stream.time_base:
        # FFmpeg shortens a cut AVI's duration to match the file, but not its frame count.
        return float(stream.frames * stream.time_base)
    return container.duration / av.time_base if container.duration else None


def _timed_frames(
    path: str | Path, container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame, float]]:
    step = 1 / _rate(stream)
    tick = stream.time_base or step
    time, previous, longest_gap = -step, None, step
    # The declared duration covers every stream, and sound may outlast the picture.
    reached, damaged = 0.0, False
    for packet in container.demux():
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        damaged |= packet.is_corrupt
        for frame in stream.decode(packet):
            # AVI stores no display times; FFmpeg's guesses are out of order with B-frames.
            stamp = frame.dts if container.format.name == "avi" else frame.pts
            gap = step
            if stamp is not None and previous is not None and stamp > previous:
                gap = (stamp - previous) * tick
            time, previous, longest_gap = time + gap, stamp, max(longest_gap, gap)
            yield frame, float(time)

    declared = _duration(container, stream)
    # Matroska and FLV count their duration from 0, and the others from their first packet.
    counts_from_zero = container.format.name in ("matroska,webm", "flv")
    start = 0 if counts_from_zero else (container.start_time or 0) / av.time_base
    if reached and declared and reached - start + longest_gap + END_SLACK_SECONDS < declared:
        raise MediaError(path, f"truncated: it ends at {float(time):.1f} s of {declared:.1f} s")
    if damaged:
        raise MediaError(path, "truncated or corrupt: a frame's data is incomplete")


def _converter(
    path: str | Path, first: av.VideoFrame, stream: av.VideoStream
) -> Callable[[av.VideoFrame], Tensor]:
    width, height = round(first.width * (stream.sample_aspect_ratio or 1)), first.height
    check_size(path, width, height)
    matrix = first.side_data.get("DISPLAYMATRIX")
    # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), "i4")[:5]
    turned = abs(b) > abs(a)
    across, down = (-1 if sign < 0 else 1 for sign in ((c, b) if turned else (a, d)))
    to_standard_range = BT709 if first.color_trc in HDR_TRANSFERS else None
    scaler = VideoReformatter()

    def convert(frame: av.VideoFrame) -> Tensor:
        rgb = scaler.reformat(
            frame,
            width,
            height,
            "rgb24",
            dst_color_trc=to_standard_range,
            dst_color_primaries=to_standard_range,
            threads=1,
        ).to_ndarray()
        # As one item a pixel, numpy turns the picture several times faster.
        pixels = rgb.view("V3")
        shown = (pixels.swapaxes(0, 1) if turned else pixels)[::down, ::across]
        return torch.from_numpy(shown.copy().view(np.uint8)).permute(2, 0, 1)

    return convert
