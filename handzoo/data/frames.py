"""Records of video frames as labelled photos."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from handzoo.atomic import replacing
from handzoo.media.files import is_video
from handzoo.media.photos import to_pillow
from handzoo.records import RecordError
from handzoo.scene import Scene
from handzoo.weights import file_sha256


def extract_frames(examples: Iterable[object], folder: Path) -> None:
    """Save each labelled video frame under `folder`, once, and make that file its `source`."""
    videos = defaultdict(list)
    for scene in examples:
        if isinstance(scene, Scene) and scene.frame is not None:
            videos[Path(str(scene.source))].append(scene)
    for video in filter(is_video, videos):
        key = file_sha256(video)[:24]
        files = {scene.frame: folder / f"{key}-{scene.frame}.png" for scene in videos[video]}
        _save_frames(video, {frame: file for frame, file in files.items() if not file.exists()})
        for scene in videos[video]:
            scene.source = str(files[scene.frame].absolute())


def _save_frames(video: Path, wanted: dict[int | None, Path]) -> None:
    from handzoo.media.video import read_video

    frames = read_video(video)
    while wanted:
        if (frame := next(frames, None)) is None:
            raise RecordError(
                f"a record names frame {next(iter(wanted))}, and {video} ends before it"
            )
        if file := wanted.pop(frame.index, None):
            with replacing(file) as partial:
                to_pillow(frame.pixels).save(partial, "PNG", compress_level=1)
