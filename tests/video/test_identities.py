import pytest
import torch

from handzoo.scene import Hands, People, Scene
from handzoo.video import Identities, identify


def scenes(frames, fps=10, right=None):
    for index, corners in enumerate(frames):
        boxes = torch.tensor([[x, y, x + 40, y + 40] for x, y in corners]).float().view(-1, 4)
        hands = Hands(boxes, right=None if right is None else torch.tensor(right[index]))
        yield Scene(640, 480, hands, faces=People(boxes), frame=index, time=index / fps)


def ids(frames, part="hands", **options):
    found = identify(scenes(frames, **options), part)
    return [getattr(scene, part).ids.tolist() for scene in found]


@pytest.mark.parametrize("part", ["hands", "faces"])
def test_ids_follow_boxes_from_their_first_frame_whatever_their_order(part):
    frames = [[(0, 0), (300, 0)], [(305, 0), (5, 0)], [(10, 0), (310, 0)]]
    assert ids(frames, part) == [[1, 0], [0, 1], [1, 0]]


def test_one_frame_detections_start_nothing():
    frames = [[(300, 300)], [], [(300, 300)], [], [(0, 0)], [(0, 0)]]
    assert ids(frames) == [[-1], [], [-1], [], [0], [0]]


@pytest.mark.parametrize(("missing", "later_id"), [(5, 0), (15, 1)])
def test_only_short_drop_outs_are_bridged(missing, later_id):
    frames = [[(0, 0)]] * 2 + [[]] * missing + [[(10, 0)]] * 2
    assert ids(frames)[-2:] == [[later_id]] * 2


def test_sparse_sampling_is_not_a_drop_out():
    assert ids([[(0, 0)]] * 3, fps=0.2) == [[0]] * 3


def test_crossing_hands_keep_their_ids():
    frames = [[(30 * n, 0), (310 - 30 * n, 5)] for n in range(11)]
    assert ids(frames) == [[0, 1]] * 11


def test_side_tells_close_hands_apart():
    frames = [[(0, 0), (20, 0)]] * 2 + [[(12, 0), (8, 0)]]
    assert ids(frames, right=[[0.0, 1.0]] * 3)[-1] == [0, 1]


def test_old_tracks_are_forgotten():
    identities = Identities()
    for index in range(200):
        x = 1000.0 * (index // 2)
        identities.update(torch.tensor([[x, 0, x + 40, 40]]), index / 10)
    assert len(identities.tracks) <= 7


def test_a_broken_video_still_gives_its_last_frame():
    def broken():
        yield from scenes([[(0, 0)]] * 3)
        raise OSError("cut short")

    frames = []
    with pytest.raises(OSError, match="cut short"):
        frames.extend(scene.frame for scene in identify(broken()))
    assert frames == [0, 1, 2]


def test_photos_are_refused():
    with pytest.raises(ValueError, match="not a video"):
        list(identify([Scene(4, 4)]))
