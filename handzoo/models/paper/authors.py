"""Convert a checkpoint of ContactHands or 100DOH, accounting for every tensor in it."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from handzoo.models.paper.contact_rcnn import ContactRCNNR101
from handzoo.models.paper.doh import DohDetector
from handzoo.models.paper.rcnn import PaperRCNN
from handzoo.weights import WeightsError

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Change:
    """A tensor whose rows are not ours."""

    rows: int
    convert: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layout:
    title: str
    model: type[Any]
    marker: str
    """The start of a key that only this layout has."""
    stride_first: bool
    """No shape shows this. Each value is the one that reproduces the authors' outputs."""
    renames: tuple[tuple[str, str], ...]
    """Substitutions that turn one of our keys into the authors', in order."""
    changes: Mapping[str, Change]
    """By the authors' name of the layer."""

    def their_key(self, key: str) -> str:
        for ours, theirs in self.renames:
            key = re.sub(ours, theirs, key)
        return key


CONTACT_HANDS = Layout(
    "ContactHands",
    ContactRCNNR101,
    "roi_heads.contact_head.",
    False,
    (
        (r"downsample\.0", "shortcut"),
        (r"downsample\.1", "shortcut.norm"),
        (r"\.bn(\d)", r".conv\1.norm"),
        (r"^resnet\.conv1", "backbone.bottom_up.stem.conv1"),
        *((rf"^resnet\.layer{n + 1}", f"backbone.bottom_up.res{n + 2}") for n in range(4)),
        *((rf"^fpn\.inner_blocks\.{n}\.0", f"backbone.fpn_lateral{n + 2}") for n in range(4)),
        *((rf"^fpn\.layer_blocks\.{n}\.0", f"backbone.fpn_output{n + 2}") for n in range(4)),
        (r"^proposer\.head\.conv\.0\.0", "proposal_generator.rpn_head.conv"),
        (r"^proposer\.head\.cls_logits", "proposal_generator.rpn_head.objectness_logits"),
        (r"^proposer\.head\.bbox_pred", "proposal_generator.rpn_head.anchor_deltas"),
        (r"^box_head\.fc6", "roi_heads.box_head.fc1"),
        (r"^box_head\.fc7", "roi_heads.box_head.fc2"),
        (r"^predictor", "roi_heads.box_predictor"),
        *((rf"^mask_head\.{n}\.0", f"roi_heads.mask_head.mask_fcn{n + 1}") for n in range(4)),
        (r"^mask_predictor\.conv5_mask", "roi_heads.mask_head.deconv"),
        (r"^mask_predictor\.mask_fcn_logits", "roi_heads.mask_head.predictor"),
        (r"\.hand_fc\.", ".fc_hand_1."),
        (r"\.union_fc\.", ".fc_hand_object_1."),
        (r"\.attended_fc\.", ".cross_attention_fc1."),
        (r"\.affinity\.hand_projection", ".cross_attention.W_H"),
        (r"\.affinity\.union_projection", ".cross_attention.W_U"),
        (r"\.affinity\.norm", ".cross_attention.bn_layer"),
        (r"\.spatial\.attend", ".spatial_attention.W"),
        (r"\.spatial\.score", ".spatial_attention.phi"),
        (r"\.project\.", ".project_fc1."),
        (r"\.classify\.", ".classifier."),
        (r"^contact\.", "roi_heads.contact_head."),
    ),
    {
        # Detectron2 puts the background last, and gives it no box.
        "roi_heads.box_predictor.cls_score": Change(2, lambda rows: rows.flip(0)),
        "roi_heads.box_predictor.bbox_pred": Change(4, lambda rows: torch.cat([0 * rows, rows])),
    },
)
DOH = Layout(
    "100DOH",
    DohDetector,
    "extension_layer.",
    True,
    (
        (r"^resnet\.conv1", "RCNN_base.0"),
        (r"^resnet\.bn1", "RCNN_base.1"),
        *((rf"^resnet\.layer{n}", f"RCNN_base.{n + 3}") for n in (1, 2, 3)),
        (r"^resnet\.layer4", "RCNN_top.0"),
        (r"^proposer\.head\.conv\.0\.0", "RCNN_rpn.RPN_Conv"),
        (r"^proposer\.head\.cls_logits", "RCNN_rpn.RPN_cls_score"),
        (r"^proposer\.head\.bbox_pred", "RCNN_rpn.RPN_bbox_pred"),
        (r"^predictor\.", "RCNN_"),
        (r"^state", "extension_layer.hand_contact_state_layer"),
        (r"^offset", "extension_layer.hand_dydx_layer"),
        (r"^side", "extension_layer.hand_lr_layer"),
    ),
    # A softmax over background and foreground is the sigmoid of their difference.
    {"RCNN_rpn.RPN_cls_score": Change(24, lambda rows: rows[12:] - rows[:12])},
)
LAYOUTS = (CONTACT_HANDS, DOH)
ANCHOR_KEY = "proposal_generator.anchor_generator.cell_anchors.{}"


@dataclass(frozen=True)
class Imported:
    model: PaperRCNN
    title: str
    converted: int
    redundant: int
    """Batch-norm counters, which a frozen norm never reads, and anchors that equal ours."""


def read_checkpoint(path: Path) -> Imported:
    tensors = _read_tensors(path)
    found = [layout for layout in LAYOUTS if any(key.startswith(layout.marker) for key in tensors)]
    if len(found) != 1:
        markers = " or ".join(f"{layout.marker}* ({layout.title})" for layout in LAYOUTS)
        raise WeightsError(
            f"{path} is neither a ContactHands nor a 100DOH checkpoint: expected keys like "
            f"{markers}, found {_some(list(tensors)) or 'no tensors'}"
        )
    (layout,) = found
    model = layout.model(layout.model.Config(stride_first=layout.stride_first))
    redundant = _redundant(tensors, model.proposer.cell_anchors)
    state = _convert({k: v for k, v in tensors.items() if k not in redundant}, layout, model, path)
    model.load_own_state(state)
    return Imported(model.eval(), layout.title, len(state), len(redundant))


def _read_tensors(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise WeightsError(
            f"{path} is not a ContactHands or 100DOH checkpoint that can be read safely: it is "
            "not a PyTorch file, or holds pickled objects other than tensors, which are never run"
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise WeightsError(f"{path}: {error.strerror}") from None
    # The unpickler raises whatever the bytes that it meets lead to.
    except Exception as error:
        raise WeightsError(f"{path} is cut short or not a PyTorch checkpoint") from error
    if not isinstance(content, dict):
        return {}
    if (mode := content.get("pooling_mode", "align")) != "align":
        raise WeightsError(f"{path} was trained with pooling_mode {mode!r}; only 'align' is known")
    tensors = content["model"] if isinstance(content.get("model"), dict) else content
    return {str(key).removeprefix("module."): value for key, value in tensors.items()}


def _redundant(tensors: Mapping[str, Any], cell_anchors: Tensor) -> set[str]:
    keys = {key for key in tensors if key.endswith(".num_batches_tracked")}
    for level, ours in enumerate(cell_anchors):
        theirs = tensors.get(key := ANCHOR_KEY.format(level), ours[:0])
        if _shape(theirs) == ours.shape and torch.allclose(theirs.float(), ours, rtol=1e-3):
            keys.add(key)
    return keys


def _convert(
    tensors: Mapping[str, Any], layout: Layout, model: PaperRCNN, path: Path
) -> dict[str, Tensor]:
    own = model.own_state()
    our_keys = {layout.their_key(key): key for key in own}
    faults: dict[str, list[str]] = {
        "missing": [key for key in our_keys if key not in tensors],
        "unexpected": [key for key in tensors if key not in our_keys],
        "wrong shape": [],
        "not finite": [],
    }
    state = {}
    for theirs, ours in our_keys.items():
        if theirs not in tensors:
            continue
        tensor, change = tensors[theirs], layout.changes.get(theirs.rpartition(".")[0])
        rows, *rest = own[ours].shape
        shape = (change.rows if change else rows, *rest)
        if _shape(tensor) != shape:
            faults["wrong shape"].append(f"{theirs} is {_shape(tensor)}, not {shape}")
        elif not tensor.isfinite().all():
            faults["not finite"].append(theirs)
        else:
            state[ours] = change.convert(tensor.float()) if change else tensor
    if found := [f"{fault}: {_some(keys)}" for fault, keys in faults.items() if keys]:
        raise WeightsError(f"{path} does not fit {layout.title}'s ResNet-101; {'; '.join(found)}")
    return state


def _shape(value: object) -> Shape | None:
    return tuple(value.shape) if isinstance(value, Tensor) else None


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:4]) + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")
