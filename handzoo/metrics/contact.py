"""Hand AP and the AP of each contact state."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from handzoo.metrics.average_precision import Outcome, average_precision, judge
from handzoo.scene import CONTACT_STATES, Regions, Scene


def contact_metrics(predictions: Sequence[Scene], labels: Sequence[Scene]) -> dict[str, float]:
    """A state that no label has gets NaN, and stays out of `contact_map`."""
    pairs = list(zip(predictions, labels, strict=True))
    states = {
        f"{name}_ap": average_precision(_judge_state(*pair, state) for pair in pairs)
        for state, name in enumerate(CONTACT_STATES)
    }
    return {
        "hand_ap": average_precision(judge(p.hands, t, t.hands.boxes) for p, t in pairs),
        "contact_map": float(torch.tensor(list(states.values()), dtype=torch.double).nanmean()),
        **states,
    }


def _judge_state(prediction: Scene, labels: Scene, state: int) -> Outcome:
    hands = prediction.hands
    assert hands.scores is not None
    ranked = Regions(hands.boxes, hands.scores * hands.column("contact")[:, state])
    return judge(ranked, labels, labels.hands.boxes, labels.hands.column("contact")[:, state])
