"""Trace a model's graphs, and write each as one self-contained ONNX file."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch

from handzoo import __version__
from handzoo.atomic import replacing
from handzoo.export.graphs import Graph, graphs_of
from handzoo.models.base import ZooModel

FORMAT_VERSION = 1
OPSET = 20


def export_onnx(model: ZooModel, path: str | Path) -> list[Path]:
    """Write `model` to `path`, and return the files. The tracker adds .start and .step to it."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ValueError("to export, run: pip install onnx onnxscript onnxruntime")
    if model.training or model.device.type != "cpu" or model.precision != "float32":
        raise ValueError("export needs a model in eval mode, on the CPU, in float32")
    about = {
        "format_version": FORMAT_VERSION,
        "handzoo": __version__,
        "model": model.name,
        "config": asdict(model.config),
        "weights_sha256": model.weights_hash(),
    }
    path = Path(path)
    programs = {
        path.with_stem(path.stem + part): _convert(graph)
        for part, graph in graphs_of(model).items()
    }
    for file, program in programs.items():
        program.model.metadata_props["handzoo"] = json.dumps(about)
        with replacing(file) as partial:
            partial.write_bytes(program.model_proto.SerializeToString())
    return list(programs)


@torch.no_grad()
def _convert(graph: Graph) -> torch.onnx.ONNXProgram:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    from handzoo.export.translations import TRANSLATIONS

    image, *columns = graph.example.values()
    program = torch.onnx.export(
        graph.module.eval(),
        (image, columns),
        input_names=list(graph.example),
        output_names=graph.outputs,
        dynamic_shapes=({0: "height", 1: "width"}, [{0: "tracks"} for _ in columns]),
        custom_translation_table=TRANSLATIONS,
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    # Every node holds a stack trace, with the paths of the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    return program
