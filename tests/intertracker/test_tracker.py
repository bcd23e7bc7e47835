import math
from pathlib import Path

import pytest
import torch

import handzoo
from handzoo import boxes as box_ops
from handzoo.data.tracking import read_clips
from handzoo.media.photos import read_photo, to_pillow
from handzoo.metrics.evaluation import Request, evaluate
from handzoo.metrics.tracking import average_overlap
from handzoo.models.frame import Frame
from handzoo.models.intertracker.motion import Example, MotionModule, TrackState
from handzoo.scene import Regions, Scene
from handzoo.training import recipes
from handzoo.training.loop import Run

PHOTO = read_photo(Path(handzoo.__path__[0], "samples", "camera.png"))
SIDE = PHOTO.shape[2] / 512
# The photographer's head and his camera.
BOXES = torch.tensor([[160.0, 60, 270, 200], [250, 130, 330, 190]]) * SIDE


def panned(x, y):
    """A wide strip of the photo, moved by x and y, and the boxes in it."""
    x, y = round(x * SIDE), round(y * SIDE)
    strip = PHOTO.roll((y, x), (1, 2))[:, : round(260 * SIDE)]
    return strip, BOXES + torch.tensor([x, y, x, y])


@pytest.fixture(scope="module")
def tracker():
    return handzoo.load("siamese_tracker")


@pytest.fixture(scope="module")
def frames(tracker):
    moves = [(0, 0), (14, 9), (150, 0)]
    return [(tracker.encode([image])[0], boxes) for image, boxes in (panned(*m) for m in moves)]


def test_boxes_are_followed_and_the_callers_state_is_kept(tracker):
    (first, boxes), (second, moved) = panned(0, 0), panned(14, 9)
    state = tracker.start(to_pillow(first), boxes.tolist())
    after = tracker.step(second / 255, state)
    assert box_ops.iou(after.boxes, moved).min() > 0.8 and after.scores.min() > 0.7
    assert torch.equal(state.boxes, boxes)


def test_a_jump_beyond_the_search_window_is_recovered(tracker, frames):
    state = tracker.motion.step(frames[2][0], tracker.motion.start(*frames[0]))
    assert box_ops.iou(state.boxes, frames[2][1]).min() > 0.6


def test_a_vanished_object_scores_low(tracker, frames):
    state = tracker.step(torch.full_like(panned(0, 0)[0], 200), tracker.motion.start(*frames[0]))
    assert state.scores.max() < 0.3 and state.boxes.isfinite().all()


def test_tracks_are_independent_and_can_be_added_and_dropped(tracker, frames):
    motion, (first, boxes), (second, _) = tracker.motion, frames[0], frames[1]
    together = motion.start(first, boxes)
    joined = TrackState.cat([motion.start(first, boxes[:0]), together[1:], together[:1]])
    expected = motion.step(second, together).boxes
    torch.testing.assert_close(motion.step(second, joined).boxes, expected.flip(0))
    alone = motion.step(second, motion.start(first, boxes[:1])).boxes
    torch.testing.assert_close(alone, expected[:1], atol=0.05, rtol=0)


def test_no_tracks(tracker):
    image, _ = panned(0, 0)
    state = tracker.step(image, tracker.start(image, []))
    assert state.boxes.shape == (0, 4) and state.scores.shape == (0,)


def test_extreme_boxes_stay_in_the_picture(tracker, frames):
    first, second = frames[0][0], frames[1][0]
    boxes = torch.tensor([[0, 0, first.width, first.height], [-50, -50, 1, 1], [9, 9, 9.5, 200]])
    state = tracker.motion.step(second, tracker.motion.start(first, boxes))
    assert torch.equal(state.boxes, box_ops.clip(state.boxes, second.width, second.height))
    assert box_ops.areas(state.boxes).min() > 0 and state.scores.isfinite().all()


@pytest.mark.parametrize("box", [[50, 50, 20, 20], [0, 0, math.nan, 5], [900, 0, 990, 9], [1, 2]])
def test_bad_boxes_are_named(tracker, frames, box):
    with pytest.raises(ValueError, match="expected"):
        tracker.analyse([frames[0][0]], boxes=[box])


def test_without_boxes_it_says_what_to_do(tracker, frames):
    with pytest.raises(ValueError, match=r"start\(image, boxes\)"):
        tracker.analyse([frames[0][0]])


def test_loss_prefers_the_true_boxes(tracker, frames):
    def loss(shift):
        boxes = frames[0][1], frames[1][1] + shift
        targets = [Scene(1, 1, objects=Regions(each)) for each in boxes]
        return sum(tracker.frame_loss([frames[0][0], frames[1][0]], targets).values())

    assert loss(0) < loss(25 * SIDE) / 2


def test_the_motion_module_learns_on_any_feature_map():
    torch.manual_seed(0)
    frame = Frame(torch.rand(7, 10, 12), torch.randint(256, (3, 80, 96), dtype=torch.uint8), 96, 80)
    boxes = torch.tensor([[20.0, 20, 50, 60]])
    motion = MotionModule(7)
    sum(
        motion.loss([Example(frame, boxes, frame, boxes, frame, boxes + 3, boxes)]).values()
    ).backward()
    assert all(weight.grad.abs().sum() > 0 for weight in motion.parameters())


def test_intertracker_ships_this_motion_module(tracker):
    shipped = handzoo.load("intertracker").motion.state_dict()
    torch.testing.assert_close(shipped, tracker.motion.state_dict())


def test_average_overlap_skips_the_first_and_unlabelled_frames():
    labelled = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [math.nan] * 4, [0, 0, 2, 1]])
    assert average_overlap(torch.tensor([[0.0, 0, 2, 2]] * 4), labelled) == 0.75


@pytest.fixture
def clip(tmp_path):
    folder = tmp_path / "clips" / "pan"
    folder.mkdir(parents=True)
    lines = []
    for number in range(2):
        image, boxes = panned(10 * number, 0)
        to_pillow(image).save(folder / f"{number:08}.jpg")
        lines.append(
            ",".join(map(str, [*boxes[0, :2].tolist(), *box_ops.sizes(boxes[0]).tolist()]))
        )
    (folder / "groundtruth.txt").write_text("\n".join(lines))
    return folder


def test_train_then_evaluate(clip, tmp_path):
    run = Run(tmp_path / "run", tmp_path / "cache", length=0.004, rate=0.01)
    recipes.train("siamese_tracker", clip.parent, run, "siamese_tracker")
    tuned = handzoo.load(run.folder)
    assert tuned.weights_hash() != handzoo.load("siamese_tracker").weights_hash()
    assert evaluate(tuned, Request(clip.parent))["ao"] > 0.8


@pytest.mark.parametrize(
    "text",
    ["1,2,3,4\n0,0,0,0\n", "\ufeff1\t2\t3\t4\r\nnan nan nan nan\r\n\r\n", "1, 2, 3, 4\n0;0;0;0"],
)
def test_label_files_as_they_are_saved(clip, text):
    (clip / "groundtruth.txt").write_bytes(text.encode())
    first, second = read_clips(clip)[0].boxes()
    assert first.tolist() == [1, 2, 4, 6] and second.isnan().all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,4\n1,2,3", "line 2"),
        ("0,0,0,0\n1,2,3,4", "first frame"),
        ("1,2,3,4\n" * 3, "2 frames"),
    ],
)
def test_bad_label_files_are_named(clip, text, cause):
    (clip / "groundtruth.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        list(read_clips(clip)[0].frames())
