"""The VOC readers and the official protocols against the authors' loaders and evaluators."""

import json
from pathlib import Path

import pytest
import torch

from handzoo.data.voc import read_voc
from handzoo.metrics.official import contacthands_metrics, doh_metrics
from handzoo.models.paper.doh import PointingHands
from handzoo.scene import Hands, Regions, Scene


def fixture(folder):
    (split,) = folder.rglob("test.txt")
    labels = {Path(scene.source).stem: scene for scene in read_voc(split)}
    detections, expected = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("detections", "expected")
    )
    return labels, detections, expected


def test_contacthands_protocol(shared):
    labels, detections, expected = fixture(shared / "parity" / "contacthands_eval")

    def predicted(rows):
        boxes, scores, contact = (
            torch.tensor([row[key] for row in rows]) for key in ("box", "score", "contact")
        )
        return Scene(640, 480, Hands(boxes.view(-1, 4), scores, contact=contact.view(-1, 4)))

    predictions = [predicted(detections[name]) for name in labels]
    names = {
        "hand_ap": "hand",
        "none_ap": "no_contact",
        "self_ap": "self_contact",
        "person_ap": "other_person_contact",
        "object_ap": "object_contact",
        "contact_map": "mean_contact",
    }
    wanted = {ours: expected["ap"][theirs] for ours, theirs in names.items()}
    figures = contacthands_metrics(predictions, list(labels.values()))
    assert figures == pytest.approx(wanted, abs=1e-8)


def test_doh_protocol(shared):
    labels, detections, expected = fixture(shared / "parity" / "doh_eval")

    def predicted(found):
        hands, objects = (torch.tensor(found[part]).view(-1, 10) for part in ("hands", "objects"))
        pointing = PointingHands(
            hands[:, :4],
            hands[:, 4],
            contact=torch.eye(4)[hands[:, 5].long().clamp(max=3)],
            portable=(hands[:, 5] == 3).float(),
            offsets=hands[:, 6:9],
            right=hands[:, 9],
        )
        return Scene(640, 480, pointing, Regions(objects[:, :4], objects[:, 4]))

    figures = doh_metrics([predicted(detections[name]) for name in labels], list(labels.values()))
    assert figures == pytest.approx({f"{k}_ap": v for k, v in expected["ap"].items()}, abs=1e-8)


@pytest.mark.parametrize("metrics", [contacthands_metrics, doh_metrics])
def test_no_detections_and_no_labels_score_zero(metrics):
    nothing = Scene(9, 9, Hands(scores=torch.zeros(0)))
    hand = Scene(
        9, 9, Hands(torch.tensor([[1.0, 1, 5, 5]]), torch.ones(1), contact=torch.eye(4)[:1])
    )
    assert set(metrics([nothing], [hand]).values()) == {0}
    assert set(metrics([hand], [nothing]).values()) == {0}
    assert metrics([hand], [hand])["hand_ap"] == 1


def test_contacthands_reader(shared):
    labels, _, expected = fixture(shared / "parity" / "contacthands_eval")
    assert labels.keys() == expected["loaded"].keys()
    for name, rows in expected["loaded"].items():
        hands = labels[name].hands
        assert hands.boxes.tolist() == [row["box"] for row in rows]
        assert hands.contact.nan_to_num(2).tolist() == [row["contact"] for row in rows]
        assert labels[name].objects is None
        for row, mask, box in zip(rows, hands.masks, hands.boxes, strict=True):
            x, y = torch.tensor(row["polygon"]).T
            area = (x * y.roll(1) - y * x.roll(1)).sum().abs() / 2
            assert abs(mask.mean() - area / (box[2:] - box[:2]).prod()) < 0.02


def test_doh_reader(shared):
    labels, _, expected = fixture(shared / "parity" / "doh_eval")
    for name, loaded in expected["loaded"].items():
        scene = labels[name]
        columns = {key: torch.tensor(values) for key, values in loaded.items()}
        boxes, is_hand = columns["boxes"].view(-1, 4), columns["gt_classes"] == 2
        assert scene.hands.boxes.clamp(min=0).tolist() == boxes[is_hand].tolist()
        assert scene.objects.boxes.clamp(min=0).tolist() == boxes[~is_hand].tolist()
        assert scene.hands.five_states().clamp(min=0).tolist() == (
            columns["contactstate"][is_hand].tolist()
        )
        assert scene.hands.right.nan_to_num().tolist() == columns["handside"][is_hand].tolist()
        # The stored offsets follow from the boxes, which is where training takes them from.
        towards = (scene.touched_boxes() - scene.hands.boxes).view(-1, 2, 2).mean(1).nan_to_num()
        units = torch.stack([columns["unitdx"], columns["unitdy"]], 1)
        stored = (1000 * columns["magnitude"][:, None] * units)[is_hand]
        torch.testing.assert_close(towards, stored.float(), atol=0.05, rtol=0)
    assert labels["empty_labels"].hands.five_states().tolist() == [-1]
