"""Fetch, verify and save weights."""

from handzoo.weights.checkpoint import FILE_NAME, Checkpoint, WeightsError, digest
from handzoo.weights.hub import HubFile, push

__all__ = ["FILE_NAME", "Checkpoint", "HubFile", "WeightsError", "digest", "push"]
