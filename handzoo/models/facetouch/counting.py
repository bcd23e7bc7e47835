"""Follow people through a video, and count their touches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from weakref import WeakKeyDictionary

import torch
from PIL import Image

from handzoo.models.facetouch.face_head import touch_of
from handzoo.models.facetouch.people import face_rows
from handzoo.scene import People, Scene
from handzoo.video import (
    Bar,
    Bout,
    BoutFinder,
    BoutRules,
    Identities,
    Presence,
    Reading,
    Track,
    draw_timeline,
    one_frame_late,
)
from handzoo.video.bouts import LOST
from handzoo.video.identities import moment

MAX_ABSENCE = 3.0
# Anything seen for less, and never touching, is taken for a false detection.
MIN_PRESENCE = 0.25
# A scratch of the nose is briefer than most grasps.
TOUCH_RULES = BoutRules(start=0.5, keep=0.35, min_duration=0.1, max_gap=0.25)
TOUCH_COLUMNS = (
    "video",
    "person_id",
    "start_time",
    "end_time",
    "duration",
    "start_frame",
    "end_frame",
    "score",
    "ending",
)
SUMMARY_COLUMNS = (
    "video",
    "person_id",
    "seconds_observed",
    "touches",
    "touches_per_hour",
    "seconds_touching",
)


def identify_people(scenes: Iterable[Scene]) -> Iterator[Scene]:
    """Give a person's face and body one id, which lasts while either is in view."""
    face_tracks, body_tracks = Identities(MAX_ABSENCE), Identities(MAX_ABSENCE)
    roster = _Roster()

    def follow(scene: Scene) -> tuple[Scene, list[Track], list[Track]]:
        assert scene.faces is not None and scene.bodies is not None
        _, time = moment(scene)
        faces = face_tracks.update(scene.faces.boxes, time)
        return scene, faces, body_tracks.update(scene.bodies.boxes, time)

    for scene, faces, bodies in one_frame_late(map(follow, scenes)):
        assert scene.faces is not None and scene.bodies is not None
        rows = face_rows(scene.faces.boxes, scene.bodies.boxes).tolist()
        face_ids, body_ids = (
            torch.tensor(ids, dtype=torch.long, device=scene.faces.boxes.device)
            for ids in roster.name(faces, bodies, rows)
        )
        yield replace(
            scene,
            faces=replace(scene.faces, ids=face_ids),
            bodies=replace(scene.bodies, ids=body_ids),
        )


class _Roster:
    """Remembers whose each face track and body track is."""

    def __init__(self) -> None:
        self._owners: WeakKeyDictionary[Track, int] = WeakKeyDictionary()
        self._new_ids = count()

    def name(
        self, faces: list[Track], bodies: list[Track], rows: list[int]
    ) -> tuple[list[int], list[int]]:
        """Return the ids of one frame's faces and bodies. `rows` gives each body's face, or -1."""
        body_of = {row: body for body, row in zip(bodies, rows, strict=True)}
        people = [[face, *filter(None, [body_of.get(row)])] for row, face in enumerate(faces)]
        people += [[body] for body, row in zip(bodies, rows, strict=True) if row < 0]
        ids: dict[Track, int] = {}
        # Known faces claim their ids first, since body boxes get mixed up where people overlap.
        for tracks in sorted(people, key=lambda tracks: tracks[0] not in self._owners):
            known = [self._owners[track] for track in tracks if track in self._owners]
            free = [owner for owner in known if owner not in ids.values()]
            is_new = any(track.id >= 0 for track in tracks) and (not known or tracks[0] in faces)
            if free or is_new:
                ids |= dict.fromkeys(tracks, free[0] if free else next(self._new_ids))
        self._owners.update(ids)
        return [ids.get(face, -1) for face in faces], [ids.get(body, -1) for body in bodies]


@dataclass
class Touches:
    """One video's touches. In each bout, `owner` is the person's id."""

    video: str
    seconds: float
    bouts: list[Bout]
    people: dict[int, Presence]

    def rows(self) -> Iterator[dict[str, object]]:
        """Yield the bouts with the keys of TOUCH_COLUMNS."""
        for bout in self.bouts:
            yield {
                "video": self.video,
                "person_id": bout.owner,
                "start_time": bout.start_time,
                "end_time": bout.end_time,
                "duration": bout.end_time - bout.start_time,
                "start_frame": bout.start_frame,
                "end_frame": bout.end_frame,
                "score": bout.score,
                "ending": "person lost" if bout.ending == LOST else bout.ending,
            }

    def summary(self) -> Iterator[dict[str, object]]:
        """Yield each person with the keys of SUMMARY_COLUMNS."""
        for person, seen in sorted(self.people.items()):
            own = [bout for bout in self.bouts if bout.owner == person]
            yield {
                "video": self.video,
                "person_id": person,
                "seconds_observed": seen.seconds,
                "touches": len(own),
                "touches_per_hour": 3600 * len(own) / seen.seconds if seen.seconds else None,
                "seconds_touching": float(sum(bout.end_time - bout.start_time for bout in own)),
            }

    def timeline(self) -> Image.Image:
        bars = [
            Bar(f"person {bout.owner}", bout.start_time, bout.end_time, "touch", "#d55e00")
            for bout in self.bouts
        ]
        seen = {f"person {n}": (at.start_time, at.end_time) for n, at in self.people.items()}
        return draw_timeline(self.video, self.seconds, bars, seen)


def find_touches(scenes: Iterable[Scene], rules: BoutRules = TOUCH_RULES) -> Touches:
    """Find the touches in one video's scenes, as `stream` yields them or as they were saved."""
    finder = BoutFinder(rules)
    video = ""
    for scene in scenes:
        video = scene.source or video
        touch: dict[int, float] = {}
        # A face's reading replaces its body's.
        for people in (scene.bodies or People(), scene.faces or People()):
            if people.ids is not None:
                touch.update(zip(people.ids.tolist(), touch_of(people).tolist(), strict=True))
            elif len(people):
                raise ValueError(f"the people of {video} have no ids; `stream` gives them")
        finder.update(scene, [Reading(person, "touch", score) for person, score in touch.items()])
    bouts = finder.finish()
    touching = {bout.owner for bout in bouts}
    seen = {n: at for n, at in finder.seen.items() if at.seconds >= MIN_PRESENCE or n in touching}
    return Touches(video, finder.time, bouts, seen)
