import math

import pytest

from handzoo.metrics.contact import contact_metrics
from handzoo.metrics.interaction import interaction_metrics
from handzoo.scene import CONTACT_STATES, Scene


def hand(x, score=None, size=40, state="object", **fields):
    contact = state and {name: float(name == state) for name in CONTACT_STATES}
    return {"box": [x, 0, x + size, size], "score": score, "contact": contact, **fields}


def scene(*hands, **parts):
    return Scene.from_dict({"width": 600, "height": 300, "hands": list(hands), **parts})


def hand_ap(found, labels):
    return contact_metrics([found], [labels])["hand_ap"]


def test_ap_is_the_area_under_the_precision_envelope():
    labels = scene(hand(0), hand(100), hand(200), hand(300))
    found = scene(hand(0, 0.9), hand(2, 0.8), hand(100, 0.7), hand(200, 0.6))
    assert hand_ap(found, labels) == pytest.approx((1 + 3 / 4 + 3 / 4) / 4)


def test_small_hands_and_ignored_areas_cost_nothing():
    labels = scene(hand(0), hand(100, size=10), ignore=[[300, 0, 400, 100]])
    assert hand_ap(scene(hand(103, 0.9, size=10), hand(320, 0.8), hand(0, 0.5)), labels) == 1
    assert hand_ap(scene(hand(500, 0.8), hand(0, 0.5)), labels) == 0.5


def test_a_state_counts_other_states_as_errors_and_skips_unsure_hands():
    labels = scene(hand(0), hand(100, state="self"), hand(200, state=None))
    figures = contact_metrics([scene(hand(200, 0.9), hand(100, 0.8), hand(0, 0.7))], [labels])
    assert figures["object_ap"] == 0.5
    assert math.isnan(figures["person_ap"])
    assert figures["contact_map"] == (figures["object_ap"] + figures["self_ap"]) / 2


def test_finding_nothing_scores_zero():
    assert hand_ap(scene(), scene(hand(0))) == 0


def test_each_interaction_measure_needs_its_own_condition():
    cup, far = {"box": [0, 50, 90, 90], "score": 1}, {"box": [300, 50, 390, 90], "score": 0.5}
    labels = scene(
        hand(0, side="left", portable=1, object=0),
        hand(100, side="right", portable=1, object=0),
        objects=[cup],
    )
    found = scene(
        hand(0, 0.9, side="left", portable=0.1, object=0),
        hand(100, 0.8, side="right", portable=0.9, object=1),
        objects=[cup, far],
    )
    assert interaction_metrics([found], [labels]) == {
        "hand_ap": 1,
        "hand_side_ap": 1,
        "hand_state_ap": 0.25,
        "hand_object_ap": 0.5,
        "all_ap": 0,
        "object_ap": 1,
        "side_accuracy": 1,
        "link_accuracy": 0.5,
    }
