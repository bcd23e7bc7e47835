"""Contact events: which hand touched what, from when to when."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from PIL import Image

from handzoo.scene import CONTACT_STATES, Scene
from handzoo.video.bouts import LOST, Bout, BoutFinder, BoutRules, Presence, Reading
from handzoo.video.timeline import Bar, draw_timeline

EVENT_COLUMNS = (
    "video",
    "hand_id",
    "side",
    "state",
    "object_id",
    "portable",
    "start_time",
    "end_time",
    "start_frame",
    "end_frame",
    "score",
    "ending",
)
COLOURS = {"self": "#009e73", "person": "#d55e00", "object": "#0072b2"}


@dataclass
class ContactEvents:
    """One video's events. In each, `owner` is the hand's id and `target` the object's."""

    video: str
    seconds: float
    events: list[Bout]
    hands: dict[int, Presence]
    sides: dict[int, str]
    """Each hand's side, by the majority of its frames."""

    def rows(self) -> Iterator[dict[str, object]]:
        """Yield the events with the keys of EVENT_COLUMNS."""
        for event in self.events:
            yield {
                "video": self.video,
                "hand_id": event.owner,
                "side": self.sides.get(event.owner),
                "state": event.kind,
                "object_id": None if event.target < 0 else event.target,
                "portable": event.mean("portable"),
                "start_time": event.start_time,
                "end_time": event.end_time,
                "start_frame": event.start_frame,
                "end_frame": event.end_frame,
                "score": event.score,
                "ending": "hand lost" if event.ending == LOST else event.ending,
            }

    def timeline(self) -> Image.Image:
        names = {hand: f"{self.sides.get(hand, '')} hand {hand}".strip() for hand in self.hands}
        bars = [
            Bar(
                names[event.owner],
                event.start_time,
                event.end_time,
                event.kind if event.target < 0 else f"{event.kind} {event.target}",
                COLOURS[event.kind],
            )
            for event in self.events
        ]
        seen = {names[hand]: (at.start_time, at.end_time) for hand, at in self.hands.items()}
        return draw_timeline(self.video, self.seconds, bars, seen)


def find_contacts(scenes: Iterable[Scene], rules: BoutRules | None = None) -> ContactEvents:
    """Find the events in one video's scenes, as `stream` yields them or as they were saved."""
    finder = BoutFinder(rules)
    video = ""
    lead_of_right: dict[int, float] = {}
    for scene in scenes:
        video = scene.source or video
        hands = scene.hands
        if hands.ids is None and len(hands):
            raise ValueError(f"the hands of {video} have no ids; `handzoo track` gives them")
        ids = [] if hands.ids is None else hands.ids.tolist()
        finder.update(scene, _readings(scene, ids))
        for hand, right in zip(ids, hands.column("right").tolist(), strict=True):
            if hand >= 0 and 0 <= right <= 1:
                lead_of_right[hand] = lead_of_right.get(hand, 0) + (1 if right >= 0.5 else -1)
    sides = {hand: "right" if lead >= 0 else "left" for hand, lead in lead_of_right.items()}
    return ContactEvents(video, finder.time, finder.finish(), finder.seen, sides)


def _readings(scene: Scene, ids: list[int]) -> Iterator[Reading]:
    hands = scene.hands
    targets = [-1] * len(hands)
    if hands.object is not None and scene.objects is not None and scene.objects.ids is not None:
        by_row = [*scene.objects.ids.tolist(), -1]
        targets = [by_row[row] for row in hands.object.tolist()]
    columns = hands.column("contact").tolist(), hands.column("portable").tolist()
    for hand, target, contact, portable in zip(ids, targets, *columns, strict=True):
        scores = dict(zip(CONTACT_STATES, contact, strict=True))
        yield Reading(hand, "self", scores["self"])
        yield Reading(hand, "person", scores["person"])
        yield Reading(hand, "object", scores["object"], target, {"portable": portable})
