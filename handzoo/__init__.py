"""A model zoo for what hands touch. Start with `handzoo.load("contact_rcnn")`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handzoo.records import read_labels, read_records
    from handzoo.scene import Scene
    from handzoo.zoo import load

__version__ = "0.1.0"
__all__ = ["Scene", "load", "read_labels", "read_records"]

_HOMES = {"Scene": "scene", "load": "zoo", "read_labels": "records", "read_records": "records"}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `handzoo --help` from waiting for torch.
    if name in _HOMES:
        return getattr(import_module(f"handzoo.{_HOMES[name]}"), name)
    if name in ("nn", "ops"):
        return import_module(f"handzoo.{name}")
    raise AttributeError(f"module 'handzoo' has no attribute {name!r}")
