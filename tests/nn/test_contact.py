import json
import math
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from handzoo import nn

AUTHORS_NAMES = {
    "fc_hand_1": "hand_fc",
    "fc_hand_object_1": "union_fc",
    "cross_attention.W_H": "affinity.hand_projection",
    "cross_attention.W_U": "affinity.union_projection",
    "cross_attention.bn_layer": "affinity.norm",
    "cross_attention_fc1": "attended_fc",
    "spatial_attention.W": "spatial.attend",
    "spatial_attention.phi": "spatial.score",
    "project_fc1": "project",
    "classifier": "classify",
}


@pytest.fixture(scope="module")
def authors(shared):
    synth = SimpleNamespace(**runpy.run_path(str(shared / "parity/synth.py")))
    golden = json.loads((shared / "parity/contact_head.json").read_text())
    keys = synth.load_keys(shared / "parity" / golden["keys"])
    state = {}
    for key, array in synth.state_dict(keys, golden["seed"], prefix=golden["prefix"]).items():
        layer, kind = key.removeprefix(golden["prefix"]).rsplit(".", 1)
        state[f"{AUTHORS_NAMES[layer]}.{kind}"] = torch.from_numpy(array)
    head = nn.ContactHead(256).requires_grad_(False)
    head.load_state_dict(state)
    return synth, golden, head


@pytest.mark.parametrize(
    "name", ["single", "uniform", "ragged", "ragged_with_zero", "no_objects", "no_hands"]
)
def test_reproduces_the_authors_outputs(authors, name):
    synth, golden, head = authors
    case = golden["cases"][name]
    counts = torch.tensor(case["object_counts"], dtype=torch.long)
    hands, unions = (
        torch.from_numpy(synth.roi_features(f"{name}.{part}", n, golden["seed"]))
        for part, n in (("hands", len(counts)), ("unions", int(counts.sum())))
    )
    index = torch.repeat_interleave(counts)
    logits = head(hands, unions, index)
    np.testing.assert_allclose(logits, np.reshape(case["logits"], (-1, 4)), atol=1e-4)
    if len(unions):
        np.testing.assert_allclose(head.spatial(unions), case["spatial_attention"], atol=1e-4)
        samples = case["affinity_pooling"]["samples"]
        pooled = synth.summary(head.affinity(hands, unions, index).numpy(), len(samples))
        np.testing.assert_allclose(pooled["samples"], samples, atol=1e-4)
    if "loss" in case:
        loss = nn.contact_loss(logits, torch.tensor(case["labels"]), authors=True)
        assert loss.item() == pytest.approx(case["loss"], abs=1e-4)


def small_head(**switches):
    torch.manual_seed(0)
    head = nn.ContactHead(32, hidden=16, projection=8, **switches)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    return head


@pytest.mark.parametrize("affinity", [True, False])
@pytest.mark.parametrize("spatial", [True, False])
def test_a_batch_in_any_order_equals_its_hands_alone(affinity, spatial):
    head = small_head(affinity=affinity, spatial=spatial)
    hands, unions = torch.randn(4, 32, 7, 7), torch.randn(6, 32, 7, 7)
    index = torch.tensor([3, 0, 3, 1, 0, 3])
    together = head(hands, unions, index)
    for hand in range(4):
        own = unions[index == hand]
        alone = head(hands[[hand]], own, torch.zeros(len(own), dtype=torch.long))
        torch.testing.assert_close(together[[hand]], alone)
    together.sum().backward()
    assert all(p.grad.abs().sum() > 0 for n, p in head.named_parameters() if "weight" in n)


@pytest.mark.parametrize("affinity", [True, False])
@pytest.mark.parametrize("index", [[2], [-1]])
def test_an_index_outside_the_hands_is_refused(affinity, index):
    with pytest.raises((IndexError, RuntimeError, ValueError), match="index"):
        small_head(affinity=affinity)(
            torch.randn(2, 32, 7, 7), torch.randn(1, 32, 7, 7), torch.tensor(index)
        )


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"unions must be a batch of \[32, 7, 7\]"):
        small_head()(torch.randn(1, 32, 7, 7), torch.randn(1, 32, 5, 5), torch.tensor([0]))


@pytest.mark.parametrize("unsure", [2, math.nan])
def test_the_loss_sums_states_and_skips_only_the_unsure_label(unsure):
    logits = torch.zeros(3, 4, requires_grad=True)
    labels = torch.tensor([[0, 1, 0, 0], [1, unsure, 0, 0], [unsure] * 4])
    loss = nn.ContactLoss()(logits, labels)
    assert loss.item() == pytest.approx(7 * math.log(2) / 2)
    loss.backward()
    assert (logits.grad != 0).sum(1).tolist() == [4, 3, 0]
    assert nn.ContactLoss(authors=True)(logits, labels).item() == pytest.approx(math.log(2))


def test_the_loss_of_no_hands_is_zero():
    assert nn.contact_loss(torch.zeros(0, 4), torch.zeros(0, 4)).item() == 0
