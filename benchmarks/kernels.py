"""Time both native operators against every rival, forward and with backward.

python benchmarks/kernels.py [--write-docs]     # the plot needs matplotlib
"""

import argparse
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from kernel_rivals import OURS, affinity_case, correlation_case
from timing import markdown_table, time_in_turn

from handzoo.ops import native_status

DOCS = Path(__file__).resolve().parents[1] / "docs"
SECONDS_PER_RIVAL = 0.15
# (batch, channels, search, template). The last three played no part in tuning.
CORRELATIONS = [
    (1, 256, 30, 15),
    (4, 1024, 30, 15),
    (8, 256, 31, 7),
    (8, 256, 29, 5),
    (4, 192, 26, 9),
    (2, 160, 48, 13),
    (6, 80, 35, 4),
]
# (hands, objects, channels, RoI size). The last two played no part in tuning.
POOLINGS = [(4, 25, 256, 7), (16, 32, 256, 7), (6, 10, 128, 5), (3, 8, 96, 14)]


@dataclass
class Result:
    case: str
    floor: float
    times: dict[str, float]

    @property
    def speedup(self):
        return min(ms for name, ms in self.times.items() if name != OURS) / self.times[OURS]


def training_step(call, leaves):
    upstream = torch.randn_like(call())
    return lambda: torch.autograd.grad(call(), leaves, upstream, allow_unused=True)


def check_agreement(case):
    ours = case.rivals[OURS][0]().flatten().float()
    for name, (call, _) in case.rivals.items():
        result = call()
        error = (result.flatten() - ours).norm() / ours.norm()
        # CUDA convolutions round to TF32 by default.
        assert error < max(2e-3, 8 * torch.finfo(result.dtype).eps), f"{name} differs by {error}"


def flops_per_millisecond(device, dtype):
    """The rate of the faster of torch's two routes to a large matrix product."""
    size = 8192 if device == "cuda" else 768
    square = torch.randn(size, size, device=device, dtype=dtype)
    image, weight = square.view(1, size, 1, size).permute(0, 3, 1, 2), square[..., None, None]
    routes = {"mm": lambda: square @ square}
    if device == "cpu":
        routes["oneDNN"] = partial(torch.mkldnn_convolution, image, weight, None, [0], [1], [1], 1)
    return 2 * size**3 / min(time_in_turn(routes, device=device).values())


def peak_megabytes(step, device):
    """The most tensor memory that `step` holds at once, beyond its inputs."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    changes = sorted(
        (event.start_ns(), event.nbytes())
        for event in profile.kineto_results.events()
        if event.name() == "[memory]" and event.device_type().name.lower() == device
    )
    return torch.tensor([size for _, size in changes]).cumsum(0).max().item() / 1e6


def measure(cases, device, rate):
    """Return the forward results, those with backward, and each rival's peak memory."""
    forward, backward, memory = [], [], {}
    timer = partial(time_in_turn, seconds=SECONDS_PER_RIVAL, device=device)
    for case in cases:
        with torch.no_grad():
            check_agreement(case)
            times = timer({name: call for name, (call, _) in case.rivals.items()})
        forward.append(Result(case.name, case.flops / rate, times))
        steps = {name: training_step(*rival) for name, rival in case.rivals.items()}
        backward.append(Result(case.name, 3 * case.flops / rate, timer(steps)))
        memory[case.name] = {name: peak_megabytes(step, device) for name, step in steps.items()}
        torch.compiler.reset()  # or the ninth size would silently run uncompiled
    return forward, backward, memory


def speed_table(results):
    rows = ([r.case, r.floor, *r.times.values(), f"**{r.speedup:.2f}**"] for r in results)
    table = markdown_table(["Size", "Floor", *results[0].times, "Speed-up"], rows)
    mean = geometric_mean(r.speedup for r in results)
    return f"{table}\n\nGeometric mean of the speed-ups: **{mean:.2f}**."


def memory_table(memory):
    header = ["Size", *next(iter(memory.values()))]
    return markdown_table(header, ([name, *peaks.values()] for name, peaks in memory.items()))


def plot(sections, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7), layout="constrained")
    panels = figure.subplots(2, 2, height_ratios=[len(CORRELATIONS), len(POOLINGS)]).flat
    for axes, (title, results) in zip(panels, sections.items(), strict=True):
        bars = axes.barh([r.case for r in results], [r.speedup for r in results], color="#2a78b5")
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.axvline(1, color="black", linewidth=1, linestyle="--")
        axes.invert_yaxis()
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speed-up over the fastest rival at each size (dashed: equal speed)")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--no-compile", action="store_true", help="skip the torch.compile rivals")
    parser.add_argument("--write-docs", action="store_true", help="refresh docs/kernel-speed.md")
    args = parser.parse_args()
    torch.manual_seed(0)
    like = {"device": args.device, "dtype": getattr(torch, args.dtype)}
    rate, status = flops_per_millisecond(**like), native_status()
    machine = f"{status.instruction_set}, threads: {torch.get_num_threads()}"
    if args.device == "cuda":
        machine = f"{torch.cuda.get_device_name()}, {status.cuda}"
    parts = [
        f"{machine}, {args.dtype}, torch {torch.__version__}, "
        f"matrix products at {rate / 1e6:.0f} GFLOP/s."
    ]
    sections = {}
    for operator, build, sizes in (
        ("Correlation", correlation_case, CORRELATIONS),
        ("Affinity pooling", affinity_case, POOLINGS),
    ):
        cases = (build(*size, compiled=not args.no_compile, **like) for size in sizes)
        forward, backward, memory = measure(cases, args.device, rate)
        for title, results in (("forward", forward), ("with backward", backward)):
            sections[f"{operator}, {title}"] = results
            parts += [f"### {operator}, {title} (ms)", speed_table(results)]
        parts += [f"### {operator}, peak memory with backward (MB)", memory_table(memory)]
    report = "\n\n".join(parts)
    print(report)
    if args.write_docs:
        page = DOCS / "kernel-speed.md"
        text = re.sub(
            r"(?s)(?<=## Results\n\n).*", lambda _: report + "\n", page.read_text("utf-8")
        )
        page.write_text(text, "utf-8")
        plot(sections, DOCS / "kernel-speed.png")


if __name__ == "__main__":
    main()
