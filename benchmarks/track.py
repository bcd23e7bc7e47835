"""What tracking adds to a frame's cost, and whether memory grows with a video's length.

python benchmarks/track.py [cost | memory] [PHOTO]      # memory needs Linux or macOS
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import ImageChops, ImageOps
from processes import cost_of
from timing import compare, markdown_table

import handzoo
from handzoo.cli.detect import SAMPLE
from handzoo.media.photos import from_pillow, read_photo, to_pillow
from handzoo.media.video_writer import VideoWriter
from handzoo.models.intertracker.memory import TrackingMemory

SIZE = (640, 360)
BOXES = torch.tensor(
    [[200.0, 20, 340, 170], [310, 70, 410, 150], [60, 100, 330, 350], [480, 90, 560, 200]]
)
SHORT_FRAMES = 20


@torch.no_grad()
def cost(picture):
    first, second = (from_pillow(ImageChops.offset(picture, shift, 0)) for shift in (0, 6))
    detector, tracker = handzoo.load("contact_rcnn"), handzoo.load("intertracker")
    tracks = tracker.motion.start(tracker.encode([first])[0], BOXES)
    # The motion module runs beside the memory, so that there are four tracks whatever is held.
    memory = TrackingMemory()

    def tracked_frame():
        (seen,) = tracker.observe([second])
        memory.update(seen.scene, 0.0, seen.candidates, seen.rank)
        tracker.motion.step(seen.frame, tracks)

    print(f"{torch.get_num_threads()} threads, {len(detector([second])[0].hands)} hands")
    rivals = {"contact_rcnn": lambda: detector([second]), "intertracker, 4 tracks": tracked_frame}
    compare(rivals, seconds=5)


def peak_megabytes(picture, frames):
    with TemporaryDirectory() as folder:
        video = Path(folder, "pan.mp4")
        with VideoWriter(video, 30) as writer:
            for index in range(frames):
                writer.write(ImageChops.offset(picture, 3 * abs(index % 20 - 10), 0), index / 30)
        return cost_of("-m", "handzoo", "track", video, "-o", Path(folder, "out")).megabytes


def memory(picture):
    peaks = {n: peak_megabytes(picture, n) for n in (SHORT_FRAMES, 10 * SHORT_FRAMES)}
    rows = ([frames, peak, peak / peaks[SHORT_FRAMES]] for frames, peak in peaks.items())
    print(markdown_table(["Frames", "Peak MB", "Over the short video"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["cost", "memory"])
    parser.add_argument("photo", nargs="?", default=SAMPLE)
    arguments = parser.parse_args()
    frame = ImageOps.fit(to_pillow(read_photo(arguments.photo)), SIZE, centering=(0.5, 0.3))
    for part in (cost, memory):
        if arguments.part in (None, part.__name__):
            part(frame)
