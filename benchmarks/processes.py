"""The wall time and peak memory of a new Python process, on Linux or macOS."""

import subprocess
import sys
from typing import NamedTuple

# A child starts with its parent's peak memory as its own, so a small process stands in between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def cost_of(*arguments: object) -> Cost:
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    printed = subprocess.check_output(command, text=True)
    seconds, peak = map(float, printed.split()[-2:])
    return Cost(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), printed)
