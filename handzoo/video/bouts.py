"""Turn per-frame probabilities into bouts, with hysteresis, a minimum length and a maximum gap."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from handzoo.scene import Scene
from handzoo.video.identities import moment

RELEASE, SWITCH, LOST, END_OF_VIDEO = "release", "switch", "lost", "end of video"
# Sums of frame intervals miss round durations by a little.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class BoutRules:
    start: float = 0.6
    """The probability at which a bout starts."""
    keep: float = 0.4
    """The probability down to which it goes on."""
    min_duration: float = 0.25
    """The seconds for which it must be seen, gaps not counted."""
    max_gap: float = 0.5
    """The seconds of interruption that it survives."""

    def __post_init__(self) -> None:
        if not 0 < self.keep <= self.start <= 1:
            raise ValueError(
                f"expected thresholds with 0 < keep <= start <= 1, got keep {self.keep} "
                f"and start {self.start}"
            )
        for name in ("min_duration", "max_gap"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be 0 or more seconds, got {getattr(self, name)}")


@dataclass(frozen=True)
class Reading:
    """The probability, in one frame, that a hand or person is doing one kind of thing."""

    owner: int
    kind: str
    score: float
    target: int = -1
    """The id of what is touched. -1 is unknown, and agrees with any."""
    details: Mapping[str, float] = field(default_factory=dict)
    """Numbers to average over the bout."""


@dataclass
class Presence:
    """When something was seen. The start and the end are its first and last frame."""

    start_frame: int
    start_time: float
    end_frame: int
    end_time: float
    seconds: float = 0.0
    """The time between those of its frames that follow one another."""

    def extend(self, frame: int, time: float, previous_frame: int) -> None:
        if self.end_frame == previous_frame:
            self.seconds += time - self.end_time
        self.end_frame, self.end_time = frame, time


@dataclass(kw_only=True)
class Bout(Presence):
    owner: int
    kind: str
    target: int = -1
    ending: str = ""
    _sums: dict[str, tuple[float, int]] = field(default_factory=dict, repr=False)
    _run: Presence | None = field(default=None, repr=False)
    _core: Presence | None = field(default=None, repr=False)

    @property
    def score(self) -> float:
        return self.mean("score")

    def mean(self, detail: str) -> float:
        """Return a detail's mean over the bout's frames, NaN if it was never known."""
        total, count = self._sums.get(detail, (math.nan, 1))
        return total / count

    def add(self, reading: Reading) -> None:
        self.target = max(self.target, reading.target)
        for name, value in {"score": reading.score, **reading.details}.items():
            if not math.isnan(value):
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + value, count + 1

    def go_on(self, frame: int, time: float, previous_frame: int, steady_seconds: float) -> None:
        """Extend the bout, and its core too once an unbroken run has lasted `steady_seconds`."""
        self.extend(frame, time, previous_frame)
        if self._run is None or self._run.end_frame < previous_frame:
            self._run = Presence(frame, time, frame, time)
        self._run.extend(frame, time, previous_frame)
        if self._run.seconds >= steady_seconds - TOLERANCE:
            self._core = self._core or replace(self._run)
            self._core.extend(frame, time, previous_frame)

    def trim(self) -> None:
        """Leave out flickers before the first steady run and after the last."""
        if core := self._core:
            self.start_frame, self.start_time = core.start_frame, core.start_time
            self.end_frame, self.end_time = core.end_frame, core.end_time


class BoutFinder:
    """Feed it every frame of one video in order, then call `finish`. It keeps no frames."""

    def __init__(self, rules: BoutRules | None = None) -> None:
        self.rules = rules or BoutRules()
        self.seen: dict[int, Presence] = {}
        """By owner."""
        self.frame, self.time = -1, 0.0
        """Of the last frame so far."""
        self._open: list[Bout] = []
        self._ended: list[Bout] = []

    def update(self, scene: Scene, readings: Iterable[Reading]) -> None:
        """Every owner in view needs a reading, however low; those of owner -1 are ignored."""
        frame, time = moment(scene)
        if frame <= self.frame:
            raise ValueError(
                f"{scene.source}: frame {frame} comes after frame {self.frame}; "
                "expected each frame of one video once, in order"
            )
        for reading in readings:
            if reading.owner < 0:
                continue
            presence = self.seen.setdefault(reading.owner, Presence(frame, time, frame, time))
            presence.extend(frame, time, self.frame)
            if reading.score >= self.rules.keep and (bout := self._bout(reading, frame, time)):
                bout.go_on(frame, time, self.frame, self.rules.min_duration / 2)
                bout.add(reading)
        self.frame, self.time = frame, time
        self._close([b for b in self._open if time - b.end_time > self.rules.max_gap + TOLERANCE])

    def finish(self) -> list[Bout]:
        """Return the video's bouts in order of their start."""
        self._close(self._open)
        return sorted(self._ended, key=lambda bout: (bout.start_frame, bout.owner, bout.kind))

    def _bout(self, reading: Reading, frame: int, time: float) -> Bout | None:
        """Return the bout that a reading continues or starts."""
        agreeing = [
            bout
            for bout in self._open
            if (bout.owner, bout.kind) == (reading.owner, reading.kind)
            and (bout.target == reading.target or min(bout.target, reading.target) < 0)
        ]
        if agreeing:
            return max(agreeing, key=lambda bout: bout.end_frame)
        if reading.score < self.rules.start:
            return None
        self._open.append(Bout(frame, time, frame, time, owner=reading.owner, kind=reading.kind))
        return self._open[-1]

    def _close(self, bouts: list[Bout]) -> None:
        for bout in filter(self._long_enough, bouts):
            bout.trim()
            bout.ending = self._ending(bout)
            self._ended.append(bout)
        self._open = [bout for bout in self._open if bout not in bouts]

    def _long_enough(self, bout: Bout) -> bool:
        return bout.seconds >= self.rules.min_duration - TOLERANCE

    def _ending(self, bout: Bout) -> str:
        if bout.end_frame == self.frame:
            return END_OF_VIDEO
        if any(
            other.owner == bout.owner
            and other.start_frame > bout.start_frame
            and other.end_frame > bout.end_frame
            and (self._long_enough(other) or other.end_frame == self.frame)
            for other in self._open
        ):
            return SWITCH
        return RELEASE if self.seen[bout.owner].end_frame > bout.end_frame else LOST
