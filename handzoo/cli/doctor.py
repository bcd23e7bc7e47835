"""handzoo doctor"""

import platform
from importlib.metadata import PackageNotFoundError, version

import typer

import handzoo

LIBRARIES = ("torch", "torchvision", "timm", "huggingface_hub", "safetensors", "Pillow", "av")
EXTRAS = ("pillow-heif", "accelerate", "transformers", "onnx", "onnxscript")


def doctor() -> None:
    """Show versions, devices, native kernels and weights; exit with 1 if something is broken."""
    import torch

    from handzoo.models.base import TRUNK_FILE
    from handzoo.models.cpu_math import has_fast_bfloat16
    from handzoo.models.int8 import has_int8
    from handzoo.ops import native_status
    from handzoo.weights import Checkpoint, HubFile, WeightsError
    from handzoo.zoo import ZOO

    healthy = True
    _show("handzoo", f"{handzoo.__version__} in {handzoo.__path__[0]}")
    _show("Python", f"{platform.python_version()} on {platform.platform()}")
    for library in (*LIBRARIES, *EXTRAS):
        try:
            _show(library, version(library))
        except PackageNotFoundError:
            healthy &= library in EXTRAS
            _show(library, f"not installed: pip install {library}")

    fastest = "bfloat16" if has_fast_bfloat16() else "int8" if has_int8() else "float32"
    _show("CPU", f"{torch.get_num_threads()} threads; fastest with --precision {fastest}")
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    _show("GPU", ", ".join(gpus) or "none")
    kernels = native_status()
    native = f"native, {kernels.instruction_set}: {kernels.library}"
    _show("CPU kernels", native if kernels.library else f"plain PyTorch: {kernels.problem}")
    _show("GPU kernels", kernels.cuda)

    for name, file in {"trunk": TRUNK_FILE, **{n: e.weights for n, e in ZOO.items()}}.items():
        try:
            if file is None:
                _show(name, "a paper configuration; needs weights")
            elif not isinstance(file, HubFile):
                Checkpoint.read(file)
                _show(name, f"packaged, {file.stat().st_size / 1e6:.1f} MB, checksum correct")
            elif file.cached():
                _show(name, f"cached, checksum correct: {file.fetch()}")
            else:
                _show(name, f"{file.repo} will be downloaded on first use")
        except WeightsError as error:
            healthy = False
            _show(name, f"BROKEN: {error}")
    raise typer.Exit(0 if healthy else 1)


def _show(name: str, value: str) -> None:
    typer.echo(f"{name:<19}" + value.replace("\n", "\n" + " " * 19))
