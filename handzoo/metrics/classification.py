"""Measures of a yes-or-no classifier, and its ROC plot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import cycle

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

THRESHOLD = 0.5
SIDE, MARGIN = 1000, 130
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")


def classification_metrics(scores: Tensor, truth: Tensor) -> dict[str, float]:
    """Take probabilities [N] and bool labels [N]. A measure with nothing to count is NaN."""
    said = scores >= THRESHOLD
    hits = (said & truth).sum()
    found, alarms = _counts(scores, truth)
    precision = (found / (found + alarms))[1:]
    figures = {
        "accuracy": (said == truth).double().mean(),
        "precision": hits / said.sum(),
        "recall": hits / truth.sum(),
        "f1": 2 * hits / (said.sum() + truth.sum()),
        "ap": (precision * found.diff()).sum() / truth.sum(),
        "roc_auc": torch.trapezoid(found, alarms) / (found[-1] * alarms[-1]),
    }
    return {name: float(value) for name, value in figures.items()}


def _counts(scores: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return true and false positives at each falling threshold, from 0 and 0."""
    _, ranks = (-scores).unique(return_inverse=True)
    found, alarms = (
        F.pad(ranks.bincount(kind.double()).double().cumsum(0), (1, 0)) for kind in (truth, ~truth)
    )
    return found, alarms


def draw_roc(curves: Mapping[str, tuple[Tensor, Tensor]]) -> Image.Image:
    """Plot named pairs of probabilities and labels. A pair that lacks a class has no curve."""
    picture = Image.new("RGB", (SIDE + 2 * MARGIN,) * 2, "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(30)

    def at(x: float, y: float) -> tuple[float, float]:
        return MARGIN + SIDE * x, MARGIN + SIDE * (1 - y)

    for tick in (n / 5 for n in range(6)):
        pen.line([at(tick, 0), at(tick, 1)], "#dddddd", 2)
        pen.line([at(0, tick), at(1, tick)], "#dddddd", 2)
        pen.text(at(tick, -0.03), f"{tick:g}", "black", font, "mm")
        pen.text(at(-0.02, tick), f"{tick:g}", "black", font, "rm")
    pen.line([at(0, 0), at(1, 1)], "#bbbbbb", 2)
    pen.text(at(0.5, -0.08), "False positive rate", "black", font, "mm")
    pen.text(at(-0.06, 1.06), "True positive rate", "black", font, "lm")
    for row, ((name, pair), colour) in enumerate(zip(curves.items(), cycle(COLOURS))):
        if not math.isnan(area := classification_metrics(*pair)["roc_auc"]):
            ys, xs = ((count / count[-1]).tolist() for count in _counts(*pair))
            pen.line(list(map(at, xs, ys)), colour, 5, "curve")
            place = at(0.98, 0.045 * (len(curves) - row))
            pen.text(place, f"{name}: AUC {area:.3f}", colour, font, "rm")
    # Pillow draws no smooth lines.
    return picture.reduce(2)
