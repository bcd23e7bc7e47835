"""Run a model over many files. A command subclasses `Job` and calls `run`."""

from handzoo.jobs.job import Job
from handzoo.jobs.runner import Report, run

__all__ = ["Job", "Report", "run"]
