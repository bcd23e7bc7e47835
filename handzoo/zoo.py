"""The zoo's table of models and weights, and the one function that loads them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from handzoo.weights import FILE_NAME, Checkpoint, HubFile, WeightsError
from handzoo.weights.records import packaged_file, read_record, write_record

if TYPE_CHECKING:
    from handzoo.models.base import ZooModel

PRETRAINED = Path(__file__).parent / "pretrained"


@dataclass(frozen=True)
class Entry:
    model: str
    """`module:class`, imported when the model is loaded."""
    weights: Path | HubFile | None = None
    """None for a paper configuration, which needs `weights=`."""
    includes: Mapping[str, str] = field(default_factory=dict)
    """Key prefix to the zoo name whose weights fill the keys that `weights` leaves out."""


ZOO = {
    "facetouch": Entry(
        "handzoo.models.facetouch.model:FaceTouch",
        read_record(PRETRAINED, "facetouch"),
        includes={"": "contact_rcnn"},
    ),
    "siamese_tracker": Entry(
        "handzoo.models.intertracker.tracker:SiameseTracker",
        read_record(PRETRAINED, "siamese_tracker"),
    ),
    "intertracker": Entry(
        "handzoo.models.intertracker.model:InterTracker",
        read_record(PRETRAINED, "intertracker"),
        includes={"": "contact_rcnn", "tracking.": "siamese_tracker"},
    ),
    "contact_rcnn": Entry(
        "handzoo.models.contact.model:ContactRCNN", read_record(PRETRAINED, "contact_rcnn")
    ),
    "contact_rcnn_lite": Entry(
        "handzoo.models.lite.model:ContactRCNNLite", read_record(PRETRAINED, "contact_rcnn_lite")
    ),
    "contact_rcnn_r101": Entry("handzoo.models.paper.contact_rcnn:ContactRCNNR101"),
    "intertracker_r101": Entry("handzoo.models.paper.intertracker:InterTrackerR101"),
    "doh_detector": Entry("handzoo.models.paper.doh:DohDetector"),
}


def load(
    model: str | Path,
    *,
    weights: str | Path | None = "default",
    revision: str | None = None,
    device: str | torch.device = "cpu",
    precision: str = "auto",
    **config: Any,
) -> ZooModel:
    """Return a model in eval mode, from a zoo name, a saved folder or a Hub repo id.

    Args:
        weights: With a zoo name: a folder, file or repo id to use in place of the zoo's weights,
            or None for random heads on the pretrained trunk.
        revision: The branch, tag or commit of a repo id.
        precision: The trunk's type: "float32", "bfloat16", "float16" or "int8". By default
            float16 on a CUDA GPU, and float32 elsewhere.
        config: Fields of the model's `Config` to change, such as `min_score`.
    """
    target = _available(device)
    name = model if isinstance(model, str) and model in ZOO else None
    if name is None and weights != "default":
        raise ValueError(f"weights= goes with a zoo name ({', '.join(ZOO)}), not with {model}")
    if name is not None and weights is None:
        return _finish(_build(name, config), target, precision)

    shipped = name is not None and weights == "default"
    origin = _zoo_file(str(name)) if shipped else _find(str(weights if name else model), revision)
    saved = Checkpoint.read(origin)
    if saved.name not in ([name] if name else ZOO):
        raise WeightsError(f"{origin} holds {saved.name}, not {name or 'a model of this zoo'}")
    built = _build(saved.name, saved.config | config)
    # Published files are whole.
    partial = shipped and isinstance(ZOO[saved.name].weights, Path)
    included = included_weights(saved.name, built.own_state()) if partial else {}
    built.load_own_state(included | saved.tensors, origin)
    return _finish(built, target, precision)


def write_packaged(model: ZooModel) -> Path:
    """For maintainers: make `model` the packaged weights of its zoo name, in half precision.

    Tensors that the entry's `includes` already supply are left out.
    """
    own = model.own_state()
    included = included_weights(model.name, own)
    tensors = {}
    for key, tensor in own.items():
        tensor = (tensor.half() if tensor.is_floating_point() else tensor).cpu()
        if not tensor.isfinite().all():
            raise WeightsError(f"{key} is not finite in half precision")
        if key not in included or not torch.equal(included[key], tensor):
            tensors[key] = tensor
    path = packaged_file(PRETRAINED, model.name)
    Checkpoint(model.name, asdict(model.config), tensors).write(path)
    if isinstance(ZOO[model.name].weights, HubFile):
        write_record(PRETRAINED, model.name, None)
    return path


def _zoo_file(name: str) -> Path:
    weights = ZOO[name].weights
    if weights is None:
        raise WeightsError(
            f"{name} is a paper configuration with no shipped weights. Pass weights=FOLDER, "
            "as written by `handzoo import` or `handzoo train`, or weights=None for random ones."
        )
    return weights.fetch() if isinstance(weights, HubFile) else weights


def included_weights(name: str, wanted: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for prefix, other in ZOO[name].includes.items():
        theirs = included_weights(other) | Checkpoint.read(_zoo_file(other)).tensors
        tensors |= {prefix + key: tensor for key, tensor in theirs.items()}
    return {key: tensor for key, tensor in tensors.items() if wanted is None or key in wanted}


def _find(where: str, revision: str | None) -> Path:
    path = Path(where).expanduser()
    if path.exists():
        return path / FILE_NAME if path.is_dir() else path
    neither = f"{where} is not a zoo name ({', '.join(ZOO)}) or an existing folder"
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", where):
        raise WeightsError(f"{neither}, nor a Hub repo id such as owner/name")
    try:
        return HubFile(where, revision).fetch()
    except WeightsError as error:
        raise WeightsError(f"{neither}. As a Hub repo id: {error}") from error


def _build(name: str, config: Mapping[str, Any]) -> ZooModel:
    kind: type[ZooModel] = resolve_name(ZOO[name].model)
    known = [option.name for option in fields(kind.Config)]
    if unknown := config.keys() - known:
        raise ValueError(
            f"{name} has no option {', '.join(sorted(unknown))}; it has {', '.join(known)}"
        )
    # JSON turns a frozen configuration's tuples into lists.
    values = {key: tuple(v) if isinstance(v, list) else v for key, v in config.items()}
    return kind(kind.Config(**values))


def _available(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"device {str(device)!r} is not available: {cause}") from None


def _finish(model: ZooModel, device: torch.device, precision: str) -> ZooModel:
    model.to(device).set_precision(precision)
    return model.eval()
