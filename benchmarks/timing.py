"""Times rivals in turn, so that a change in the machine's speed hits them all alike.

Importing this turns on strict mode: a benchmark must not time the PyTorch reference by accident.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median

import torch

os.environ["HANDZOO_STRICT"] = "1"

ROUNDS = 3
CUDA_CALLS_PER_WAIT = 20


def time_in_turn(
    rivals: Mapping[str, Callable[[], object]], seconds: float = 0.3, device: str = "cpu"
) -> dict[str, float]:
    """Return each callable's median milliseconds, after a warm-up, giving each about `seconds`."""
    on_gpu = device == "cuda"
    # One thread's CPU time is its wall time on a quiet machine, and is steadier on a busy one.
    clock = time.process_time if torch.get_num_threads() == 1 and not on_gpu else time.perf_counter
    calls = CUDA_CALLS_PER_WAIT if on_gpu else 1

    def sample(function: Callable[[], object]) -> float:
        start = clock()
        for _ in range(calls):
            function()
        if on_gpu:
            torch.cuda.synchronize()
        return 1000 * (clock() - start) / calls

    for function in rivals.values():
        sample(function)
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, function in rivals.items():
            end = clock() + seconds / ROUNDS
            while clock() < end:
                samples[name].append(sample(function))
    return {name: median(values) for name, values in samples.items()}


def markdown_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Format a table, with floats to three significant figures."""
    names = list(header)
    lines = [names, ["---"] * len(names), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def compare(rivals: Mapping[str, Callable[[], object]], seconds: float = 0.3) -> dict[str, float]:
    """Time `rivals` on the CPU and print them, with each one's time over the first one's."""
    times = time_in_turn(rivals, seconds)
    first, baseline = next(iter(times.items()))
    rows = ([name, ms, ms / baseline] for name, ms in times.items())
    print(markdown_table(["", "ms", f"Time over {first}"], rows))
    return times


def _cell(value: object) -> str:
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)
