"""Fetch, verify and save weights."""

from handzoo.weights.checkpoint import FILE_NAME, Checkpoint, WeightsError, digest, file_sha256
from handzoo.weights.hub import HubFile, push

__all__ = ["FILE_NAME", "Checkpoint", "HubFile", "WeightsError", "digest", "file_sha256", "push"]
