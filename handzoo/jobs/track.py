"""`handzoo track`: records, an annotated video, a timeline and contact events."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar

from handzoo.atomic import replacing
from handzoo.jobs.job import Job
from handzoo.jobs.result import write_json
from handzoo.models.intertracker.following import FollowingModel
from handzoo.records import read_records
from handzoo.scene import Scene
from handzoo.video import EVENT_COLUMNS, BoutRules, find_contacts, identify, write_csv

EVENTS = "events.csv"
RULES = "events.json"
RULES_FORMAT = 1
TIMELINE = ".timeline.png"


@dataclass
class TrackJob(Job):
    rules: BoutRules = field(default_factory=BoutRules)
    """Not among the settings: other rules need new events, but no new records."""

    command: ClassVar[str] = "track"
    takes_photos: ClassVar[bool] = False

    def video_scenes(self, video: Path) -> Iterator[Scene]:
        """Any model of hands will do; one without a memory gives events with no objects."""
        scenes = super().video_scenes(video)
        return scenes if isinstance(self.model, FollowingModel) else identify(scenes)

    def finish_video(self, records: Path, output: Callable[[str], Path]) -> None:
        find_contacts(read_records(records), self.rules).timeline().save(output(TIMELINE))

    def finish_run(self, out: Path, records: list[Path]) -> None:
        write_events(records, out, out, self.rules)


def write_events(records: Sequence[Path], root: Path, out: Path, rules: BoutRules) -> int:
    """Write the events of `records`, one file a video, and return how many there are.

    Each timeline takes the place under `out` that its records have under `root`.
    """
    rows: list[dict[str, object]] = []
    for path in records:
        contacts = find_contacts(read_records(path), rules)
        rows += contacts.rows()
        with replacing(out / path.relative_to(root).with_suffix(TIMELINE)) as partial:
            contacts.timeline().save(partial, "PNG")
    write_csv(out / EVENTS, EVENT_COLUMNS, rows)
    write_json(out / RULES, {"format_version": RULES_FORMAT, **asdict(rules)})
    return len(rows)
