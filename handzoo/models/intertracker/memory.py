"""The tracking memory: which hand holds which object, through one video, for any detector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import torch
from torch import Tensor
from torchvision.ops import nms

from handzoo import boxes as box_ops
from handzoo.models.frame import Frame
from handzoo.models.intertracker.motion import MotionModule, TrackState
from handzoo.scene import CONTACT_STATES, Hands, Regions, Scene
from handzoo.video import Identities, Track, ids_of

Rank = Callable[[Regions], Tensor]
"""Gives each hand's link score in 0..1 for any boxes, as [hands, objects]."""

OBJECT = CONTACT_STATES.index("object")
IN_CONTACT = 0.5
SAME_OBJECT_IOU = 0.5
OVERLAP_LINK_IOU = 0.3
MIN_TRACK_SCORE = 0.3
RELEASE_SECONDS = 0.5
SWITCH_RATIO = 2.0
SWITCH_SECONDS = 0.25
REFRAME_RATIO = 1.15
REFRAME_SECONDS = 0.15
PART_SHARE = 0.2
MAX_PART_RATIO = 10
HAND_GAP_SECONDS = 2.0


def link(scene: Scene, candidates: Regions, rank: Rank) -> Scene:
    """Give each hand in object contact its best candidate, with no memory."""
    return _with_links(scene, candidates, _best(scene.hands, _scores(scene, candidates, rank)))[0]


def _scores(scene: Scene, objects: Regions, rank: Rank) -> Tensor:
    """Return the link scores on the CPU, where reading each one does not wait for a GPU."""
    if len(scene.hands) and len(objects):
        return rank(objects.to(scene.hands.boxes.device)).cpu().clone()
    return torch.zeros(len(scene.hands), len(objects))


def _best(hands: Hands, scores: Tensor) -> list[int]:
    if not scores.numel():
        return [-1] * len(hands)
    touching = hands.column("contact")[:, OBJECT].cpu() >= IN_CONTACT
    rows: list[int] = torch.where(touching, scores.argmax(1), -1).tolist()
    return rows


def _with_links(scene: Scene, pool: Regions, rows: list[int]) -> tuple[Scene, list[int]]:
    """Return the scene with only the linked rows of `pool` as its objects, and those rows."""
    used = sorted(set(rows) - {-1})
    links = [used.index(row) if row >= 0 else -1 for row in rows]
    device = scene.hands.boxes.device
    hands = replace(scene.hands, object=torch.tensor(links, dtype=torch.long, device=device))
    return replace(scene, hands=hands, objects=pool[used].to(device)), used


@dataclass(eq=False)
class Held(Track):
    """An object in memory. Its `time` is when a hand last held it."""

    score: float = 0.0
    motion: TrackState | None = None


@dataclass
class Grip:
    held: Held
    doubt: float = 0.0
    """The seconds for which another object has been far likelier."""
    misfit: float = 0.0
    """The seconds for which another box of the same object has been likelier."""


class TrackingMemory:
    """Without a motion module, an object goes on as the candidate that overlaps it most."""

    def __init__(self, motion: MotionModule | None = None) -> None:
        self.motion = motion
        self.hands = Identities(HAND_GAP_SECONDS)
        self.held: list[Held] = []
        self._grips: dict[Track, Grip] = {}
        self._ids = count()
        self._time = 0.0
        self._unsettled: list[tuple[Regions, Sequence[Track]]] = []

    def update(
        self, scene: Scene, time: float, candidates: Regions, rank: Rank, frame: Frame | None = None
    ) -> Scene:
        """Link the hands of the next frame's `scene`. The motion module needs its `frame`.

        What is new has the id -1. If the next update confirms it, that gives it its id here too.
        """
        elapsed, self._time = time - self._time, time
        candidates = candidates.to("cpu")
        hands = self.hands.update(scene.hands.boxes, time, scene.hands.right)
        if (right := scene.hands.right) is not None:
            steady = right.new_tensor([hand.trait for hand in hands])
            scene = replace(scene, hands=replace(scene.hands, right=steady))
        followed = self._by_overlap(candidates) if self.motion is None else self._by_motion(frame)
        tracked = Regions(
            torch.cat([candidates.boxes[:0], *(held.box[None] for held in followed)]),
            candidates.boxes.new_tensor([held.score for held in followed]),
        )
        pool = Regions.cat([tracked, candidates])
        scores = _scores(scene, pool, rank)

        for hand, own, best in zip(hands, scores, _best(scene.hands, scores), strict=True):
            if best >= len(followed) and (row := self._held_row(hand, followed)) >= 0:
                outranked = bool(own[best] > REFRAME_RATIO * own[row])
                if self._misframed(self._grips[hand], pool.boxes[best], outranked, elapsed):
                    self._anchor(followed[row], pool[[best]], frame)
                    self._grips[hand] = Grip(followed[row])
                    pool.boxes[row], scores[:, row] = pool.boxes[best], scores[:, best]

        # The paper's NMS: a candidate that repeats a tracked box cannot be chosen.
        overlaps = box_ops.iou(candidates.boxes[:, None], pool.boxes[: len(followed)])
        scores[:, len(followed) :][:, (overlaps > SAME_OBJECT_IOU).any(1)] = -1
        rows = [
            row if row < 0 else self._keep_or_switch(hand, row, own, followed, elapsed)
            for hand, row, own in zip(hands, _best(scene.hands, scores), scores, strict=True)
        ]
        scene, used = _with_links(scene, pool, rows)
        objects = {
            row: followed[row] if row < len(followed) else self._add(pool[[row]], frame)
            for row in used
        }
        self._hold(hands, rows, objects)
        self._forget(list(objects.values()))
        assert scene.objects is not None
        latest: list[tuple[Regions, Sequence[Track]]]
        latest = [(scene.hands, hands), (scene.objects, list(objects.values()))]
        for regions, tracks in self._unsettled + latest:
            regions.ids = ids_of(tracks, regions.boxes.device)
        self._unsettled = latest
        return scene

    def _by_motion(self, frame: Frame | None) -> list[Held]:
        assert self.motion is not None and frame is not None
        if self.held:
            states = [held.motion for held in self.held if held.motion is not None]
            state = self.motion.step(frame, TrackState.cat(states))
            boxes, scores = state.boxes.cpu(), state.scores.tolist()
            for row, held in enumerate(self.held):
                held.motion, held.box, held.score = state[row : row + 1], boxes[row], scores[row]
        return _distinct([held for held in self.held if held.score >= MIN_TRACK_SCORE])

    def _by_overlap(self, candidates: Regions) -> list[Held]:
        assert candidates.scores is not None
        followed = []
        for held in self.held if len(candidates) else []:
            overlap, row = box_ops.iou(held.box, candidates.boxes).max(0)
            if overlap > OVERLAP_LINK_IOU:
                held.box, held.score = candidates.boxes[row], float(candidates.scores[row])
                followed.append(held)
        return _distinct(followed)

    def _held_row(self, hand: Track, followed: list[Held]) -> int:
        grip = self._grips.get(hand)
        return followed.index(grip.held) if grip and grip.held in followed else -1

    def _misframed(self, grip: Grip, better: Tensor, outranked: bool, elapsed: float) -> bool:
        """Whether to take a better box of the held object, such as a kettle for its handle."""
        smaller, larger = box_ops.areas(torch.stack([grip.held.box, better])).aminmax()
        shared = box_ops.areas(box_ops.intersection(grip.held.box, better))
        same = bool(shared > PART_SHARE * smaller and larger < MAX_PART_RATIO * smaller)
        # Another hand's grip vouches for the box as it is.
        same &= sum(other.held is grip.held for other in self._grips.values()) == 1
        grip.misfit = _accrued(grip.misfit, outranked and same, elapsed)
        return same if self.motion is None else grip.misfit >= REFRAME_SECONDS

    def _keep_or_switch(
        self, hand: Track, best: int, scores: Tensor, followed: list[Held], elapsed: float
    ) -> int:
        if (current := self._held_row(hand, followed)) < 0:
            return best
        grip = self._grips[hand]
        outranked = bool(scores[best] > SWITCH_RATIO * scores[current])
        grip.doubt = _accrued(grip.doubt, outranked, elapsed)
        settled = grip.held.id >= 0 and grip.doubt < SWITCH_SECONDS
        return best if outranked and not settled else current

    def _add(self, found: Regions, frame: Frame | None) -> Held:
        self.held.append(Held(found.boxes[0], self._time))
        self._anchor(self.held[-1], found, frame)
        return self.held[-1]

    def _anchor(self, held: Held, found: Regions, frame: Frame | None) -> None:
        assert found.scores is not None
        held.box, held.score = found.boxes[0], float(found.scores[0])
        if self.motion is not None and frame is not None:
            held.motion = self.motion.start(frame, found.boxes)

    def _hold(self, hands: list[Track], rows: list[int], objects: dict[int, Held]) -> None:
        for held in objects.values():
            held.time, held.sightings = self._time, held.sightings + 1
            if held.id < 0 and held.sightings > 1:
                held.id = next(self._ids)
        for hand, row in zip(hands, rows, strict=True):
            grip = self._grips.get(hand)
            if row >= 0 and (grip is None or grip.held is not objects[row]):
                self._grips[hand] = Grip(objects[row])

    def _forget(self, linked: list[Held]) -> None:
        # A hand that has left the picture with its object in sight has not let go.
        unreleased = [
            grip.held
            for hand, grip in self._grips.items()
            if hand.time <= grip.held.time and grip.held.score >= MIN_TRACK_SCORE
        ]
        self.held = [
            held
            for held in self.held
            if held in linked
            or (held.id >= 0 and (held in unreleased or self._time - held.time <= RELEASE_SECONDS))
        ]
        self._grips = {
            hand: grip
            for hand, grip in self._grips.items()
            if hand in self.hands.tracks and grip.held in self.held
        }


def _accrued(seconds: float, rising: bool, elapsed: float) -> float:
    return max(0.0, seconds + (elapsed if rising else -elapsed))


def _distinct(objects: list[Held]) -> list[Held]:
    """Of tracks that have come to cover one object, keep the oldest."""
    if not objects:
        return []
    boxes = torch.stack([held.box for held in objects])
    seniority = -torch.arange(len(objects), dtype=boxes.dtype)
    return [objects[row] for row in nms(boxes, seniority, SAME_OBJECT_IOU).tolist()]
