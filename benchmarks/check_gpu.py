"""Build, test, sanitize and time the CUDA kernels on this machine's GPU. It downloads nothing.

python benchmarks/check_gpu.py [--no-compile]     # needs nvcc, compute-sanitizer and pytest
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
TESTS = [f"tests/ops/test_{name}.py" for name in ("xcorr", "affinity", "torch_integration")]
PYTEST = [sys.executable, "-m", "pytest", "-q", *TESTS, "-k"]
SANITIZED = "cuda and (random_sizes or other_dtypes or papers_width or every_roi)"


def steps():
    yield "tests", [*PYTEST, "cuda"], {}
    for tool in ("memcheck", "racecheck", "synccheck"):
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        ours_only = ["--kernel-name", "kns=handzoo", "--report-api-errors=no"]
        # torch's allocator would hide an overrun inside one of its large blocks.
        no_cache = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        yield tool, [*sanitizer, *ours_only, *PYTEST, SANITIZED], no_cache
    for dtype in ("float32", "bfloat16"):
        options = ["--device=cuda", f"--dtype={dtype}", *sys.argv[1:]]
        yield f"{dtype} benchmark", [sys.executable, "benchmarks/kernels.py", *options], {}


def main():
    if not torch.cuda.is_available():
        sys.exit("This check needs a GPU, and torch finds none.")
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer, from the CUDA toolkit, is not on PATH.")
    os.environ.update(HANDZOO_CUDA="1", HANDZOO_STRICT="1", PYTHONPATH=str(ROOT))
    failed = []
    for name, command, environment in steps():
        print(f"\n## {name}\n", flush=True)
        if subprocess.run(command, cwd=ROOT, env=os.environ | environment).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"\nFailed: {', '.join(failed)}")
    print(f"\nEvery check passed on {torch.cuda.get_device_name()}.")


if __name__ == "__main__":
    main()
