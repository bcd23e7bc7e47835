from dataclasses import replace

import pytest
import torch

from handzoo import boxes as box_ops
from handzoo.models.intertracker.memory import TrackingMemory, link
from handzoo.models.intertracker.motion import TrackState
from handzoo.scene import Hands, Regions, Scene

HAND, OTHER_HAND = [80.0, 100, 120, 140], [150.0, 100, 190, 140]
CUP, PAN = [110.0, 90, 160, 150], [20.0, 90, 90, 150]


class Still:
    """A motion module for a world in which nothing moves. Its `frame` is the score to give."""

    def start(self, frame, boxes):
        return TrackState(boxes, torch.ones(len(boxes)))

    def step(self, frame, state):
        return replace(state, scores=torch.full((len(state),), frame))


def seen(hands=(HAND,), touch=0.9, candidates=(CUP,), likely=CUP):
    contact = torch.tensor([[1 - touch, 0, 0, touch]]).expand(len(hands), 4)
    scene = Scene(320, 240, Hands(torch.tensor(hands).view(-1, 4), contact=contact))

    def rank(objects):
        return (0.05 + 0.9 * box_ops.iou(torch.tensor(likely), objects.boxes)).expand(
            len(hands), -1
        )

    found = Regions(torch.tensor(candidates).view(-1, 4), torch.full((len(candidates),), 0.8))
    return scene, found, rank


def run(frames, motion=None, track_scores=None):
    memory = TrackingMemory(motion)
    scores = track_scores or [1.0] * len(frames)
    return [
        memory.update(scene, index / 10, found, rank, scores[index])
        for index, (scene, found, rank) in enumerate(frames)
    ]


def held(scenes):
    """The id of the first hand's object in each scene."""
    return [[*s.objects.ids.tolist(), None][[*s.hands.object.tolist(), -1][0]] for s in scenes]


either = pytest.mark.parametrize("motion", [None, Still()], ids=["overlap", "motion"])


def test_photos_list_only_linked_objects():
    scene = link(*seen(hands=(HAND, OTHER_HAND), candidates=(PAN, CUP)))
    assert scene.objects.boxes.tolist() == [CUP] and scene.hands.object.tolist() == [0, 0]


@pytest.mark.parametrize("frame", [seen(touch=0.3), seen(candidates=()), seen(hands=())])
def test_nothing_is_linked_without_contact_a_candidate_or_a_hand(frame):
    for scene in [link(*frame), *run([frame] * 2, Still())]:
        assert len(scene.objects) == 0 and (scene.hands.object == -1).all()


@either
def test_two_hands_share_an_object_and_its_id(motion):
    for scene in run([seen(hands=(HAND, OTHER_HAND))] * 3, motion):
        assert scene.hands.ids.tolist() == [0, 1]
        assert scene.hands.object.tolist() == [0, 0] and scene.objects.ids.tolist() == [0]


@either
def test_a_one_frame_link_starts_nothing(motion):
    free = seen(touch=0.1)
    assert held(run([seen(), free, seen(), seen()], motion)) == [-1, None, 0, 0]


@either
@pytest.mark.parametrize(("pause", "later"), [(2, 0), (10, 1)])
def test_release_drops_the_object_but_a_flicker_does_not(motion, pause, later):
    frames = [seen()] * 2 + [seen(touch=0.1)] * pause + [seen()] * 2
    assert held(run(frames, motion)) == [0, 0, *[None] * pause, later, later]


@pytest.mark.parametrize(("motion", "expected"), [(Still(), 0), (None, None)])
def test_only_the_tracker_carries_an_object_that_the_detector_misses(motion, expected):
    assert held(run([seen(), seen(), seen(candidates=())], motion))[-1] == expected


def test_a_tracked_box_wins_over_its_detected_duplicate():
    nearby = [n + 4 for n in CUP]
    last = run([seen(), seen(), seen(candidates=(nearby,), likely=nearby)], Still())[-1]
    assert last.objects.ids.tolist() == [0] and last.objects.boxes.tolist() == [CUP]


def test_a_part_grows_into_the_whole_object_under_one_id():
    handle = [110.0, 100, 130, 140]
    scenes = run([seen(candidates=(handle,), likely=handle)] * 2 + [seen()] * 6, Still())
    assert held(scenes) == [0] * 8 and scenes[-1].objects.boxes.tolist() == [CUP]


def test_an_object_stays_in_memory_while_its_hand_is_out_of_sight():
    scenes = run([seen()] * 2 + [seen(hands=())] * 15 + [seen()], Still())
    assert held(scenes)[-1] == 0 and scenes[-1].hands.ids.tolist() == [0]


def test_one_doubtful_frame_does_not_flip_a_hands_side():
    frames = [seen() for _ in range(4)]
    for (scene, _, _), right in zip(frames, (0.9, 0.9, 0.2, 0.9), strict=True):
        scene.hands.right = torch.tensor([right])
    assert all(scene.hands.right > 0.5 for scene in run(frames))


def test_a_lost_track_is_not_linked():
    frames = [seen(), seen(), seen(candidates=())]
    assert held(run(frames, Still(), [1.0, 1.0, 0.01])) == [0, 0, None]


@either
def test_a_hand_switches_only_to_a_lasting_rival(motion):
    cup, pan = (seen(candidates=(CUP, PAN), likely=box) for box in (CUP, PAN))
    assert held(run([cup, cup, pan, cup, cup], motion)) == [0] * 5
    scenes = run([cup] * 2 + [pan] * 8, motion)
    assert held(scenes)[-3:] == [1] * 3 and scenes[-1].objects.boxes.tolist() == [PAN]


def test_memory_empties_when_the_hands_have_left():
    memory = TrackingMemory(Still())
    for index, (scene, found, rank) in enumerate([seen()] * 3 + [seen(hands=())] * 30):
        memory.update(scene, index / 10, found, rank, 1.0)
    assert memory.held == [] and memory.hands.tracks == []


class OnDevice(torch.Tensor):
    """Counts the calls that would make the host wait for a GPU."""

    waits = 0
    READS = ("item", "tolist", "numpy", "__bool__", "__float__", "__int__", "nonzero")

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        leaves = name == "cpu" or (name == "to" and isinstance(args[1], str))
        cls.waits += leaves or name in cls.READS
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if leaves else result


class StillOnDevice(Still):
    def step(self, frame, state):
        return super().step(frame, state)._map(lambda column: column.as_subclass(OnDevice))


def waits_for_a_frame(count):
    corners = torch.arange(count)[:, None] * torch.tensor([200.0, 0, 200, 0])
    hands, cups = (corners + torch.tensor(box) for box in (HAND, CUP))
    contact = torch.tensor([0.1, 0, 0, 0.9]).expand(count, 4)
    scene = Scene(2000, 240, Hands(hands.as_subclass(OnDevice), contact=contact))
    found = Regions(cups, torch.ones(count))._map(lambda column: column.as_subclass(OnDevice))
    memory = TrackingMemory(StillOnDevice())

    def rank(objects):
        return box_ops.iou(cups[:, None], objects.boxes).as_subclass(OnDevice)

    for index in range(3):
        OnDevice.waits = 0
        linked = memory.update(scene, index / 10, found, rank, 1.0)
    assert linked.objects.ids.tolist() == list(range(count))
    return OnDevice.waits


def test_more_hands_and_tracks_do_not_wait_for_a_gpu_more_often():
    assert 0 < waits_for_a_frame(1) == waits_for_a_frame(7)
