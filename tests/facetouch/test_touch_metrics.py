import math

import pytest
import torch

from handzoo.metrics.classification import classification_metrics, draw_roc
from handzoo.metrics.touch import alarms_behind_hands, face_decisions
from handzoo.scene import Hands, People, Scene


def test_measures_with_tied_scores():
    scores, truth = torch.tensor([0.9, 0.6, 0.6, 0.2, 0.1]), torch.tensor([1, 1, 0, 1, 0]).bool()
    assert classification_metrics(scores, truth) == pytest.approx(
        {
            "accuracy": 3 / 5,
            "precision": 2 / 3,
            "recall": 2 / 3,
            "f1": 2 / 3,
            "ap": (1 + 2 / 3 + 3 / 4) / 3,
            "roc_auc": 4.5 / 6,
        }
    )


@pytest.mark.parametrize("count", [0, 3])
def test_without_a_touch_there_is_no_f1_or_curve(count):
    decisions = torch.zeros(count), torch.zeros(count, dtype=torch.bool)
    assert math.isnan(classification_metrics(*decisions)["f1"])
    assert draw_roc({"faces": decisions}) == draw_roc({})


def test_a_missed_face_and_an_invented_one_both_count():
    boxes = torch.tensor([0.0, 0, 20, 20]) + 30 * torch.arange(5)[:, None]
    truth = People(boxes[:4], touch=torch.tensor([1, 1, 0, math.nan]))
    labels = Scene(200, 200, Hands(boxes[[0, 2]] + 5), faces=truth)
    found = People(boxes[1:], torch.ones(4), touch=torch.tensor([0.9, 0.8, 0.7, 0.6]))
    scene = Scene(200, 200, faces=found)
    figures = classification_metrics(*face_decisions(scene, labels))
    assert (figures["precision"], figures["recall"]) == pytest.approx((1 / 3, 1 / 2))
    assert alarms_behind_hands(scene, labels).tolist() == [True]
