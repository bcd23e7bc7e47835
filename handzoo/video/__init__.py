"""Identities, bouts and their reports, computed from Scenes alone."""

from handzoo.video.bouts import Bout, BoutFinder, BoutRules, Presence, Reading
from handzoo.video.contacts import EVENT_COLUMNS, ContactEvents, find_contacts
from handzoo.video.identities import Identities, Track, identify, ids_of, one_frame_late
from handzoo.video.table import write_csv
from handzoo.video.timeline import Bar, draw_timeline

__all__ = [
    "EVENT_COLUMNS",
    "Bar",
    "Bout",
    "BoutFinder",
    "BoutRules",
    "ContactEvents",
    "Identities",
    "Presence",
    "Reading",
    "Track",
    "draw_timeline",
    "find_contacts",
    "identify",
    "ids_of",
    "one_frame_late",
    "write_csv",
]
