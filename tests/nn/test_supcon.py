import json
import math

import pytest
import torch
import torch.nn.functional as F

from handzoo.nn import FocalLoss, ProjectionHead, SupConLoss


def by_definition(features, labels, temperature, variant):
    points = F.normalize(features, dim=1)
    terms = []
    for i, anchor in enumerate(points):
        others = [a for a in range(len(points)) if a != i]
        shares = (points[others] @ anchor / temperature).softmax(0)[labels[others] == labels[i]]
        if len(shares):
            terms.append(-shares.log().mean() if variant == "out" else -shares.mean().log())
    return torch.stack(terms).mean()


@pytest.mark.filterwarnings("ignore:SupConLoss is 0")
def test_matches_supcontrast(shared):
    cases = json.loads((shared / "parity/supcon.json").read_text())["cases"]
    for name, case in cases.items():
        features = torch.tensor(case["features"], requires_grad=True)
        labels = None if case["labels"] is None else torch.tensor(case["labels"])
        scale = case["temperature"] / case["base_temperature"]
        if labels is not None and features.shape[1] == 1:
            # SupContrast counts an anchor without positives as 0, where we leave it out.
            scale *= ((labels[:, None] == labels).sum(1) > 1).float().mean().item()
        loss = SupConLoss(case["temperature"])(features, labels) * scale
        loss.backward()
        assert loss.item() == pytest.approx(case["loss"], abs=1e-4), name
        # It does not normalise, so its gradient also has a part along each feature.
        theirs, unit = torch.tensor(case["gradient"]), features.detach()
        across = theirs - unit * (theirs * unit).sum(-1, keepdim=True)
        torch.testing.assert_close(features.grad, across, atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", ["out", "in"])
@pytest.mark.parametrize("seed", range(4))
def test_value_and_gradient_follow_the_definition(variant, seed):
    torch.manual_seed(seed)
    features = (torch.randn(12, 5, dtype=torch.double) * 30).requires_grad_()
    labels = torch.randint(-3, 4, (12,)) * 1000
    ours = SupConLoss(0.05, variant)(features, labels)
    wanted = by_definition(features, labels, 0.05, variant)
    torch.testing.assert_close(ours, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss, features) for loss in (ours, wanted)))


def test_views_of_one_sample_are_positives():
    torch.manual_seed(0)
    features = torch.randn(4, 3, 8)
    wanted = by_definition(features.flatten(0, 1), torch.arange(12) // 3, 0.05, "out")
    torch.testing.assert_close(SupConLoss()(features), wanted)


@pytest.mark.parametrize("variant", ["out", "in"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_finite_and_accurate(dtype, variant):
    torch.manual_seed(0)
    features = (torch.randn(64, 2, 32) * 500).to(dtype)
    features[0] = 0
    features.requires_grad_()
    labels = torch.arange(64) % 2
    with torch.autocast("cpu", dtype):
        loss = SupConLoss(0.05, variant)(features, labels)
    loss.backward()
    torch.testing.assert_close(loss, SupConLoss(0.05, variant)(features.float(), labels))
    assert features.grad.isfinite().all()


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_batch_without_positives_warns_and_costs_nothing(count):
    features = torch.randn(count, 8, requires_grad=True)
    with pytest.warns(UserWarning, match="no positive pair"):
        loss = SupConLoss()(features, torch.arange(count))
    loss.backward()
    assert loss == 0 and not features.grad.any()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="temperature"):
        SupConLoss(0)
    with pytest.raises(ValueError, match="variant"):
        SupConLoss(variant="inside")
    with pytest.raises(ValueError, match="each of 4 samples"):
        SupConLoss()(torch.randn(4, 2, 8), torch.zeros(8))
    with pytest.raises(ValueError, match="features must be"):
        SupConLoss()(torch.randn(4), torch.zeros(4))


def test_projection_head_keeps_the_views():
    projected = ProjectionHead(7)(torch.randn(3, 2, 7))
    assert projected.shape == (3, 2, 128) and projected.min() == 0


def test_focal_loss_is_equation_4():
    logits, labels = torch.tensor([0.8, 0.3]).logit(), torch.tensor([1, 0])
    wanted = (-3 * 0.2**2 * math.log(0.8) - 0.3**2 * math.log(0.7)) / 2
    assert FocalLoss(alpha=3)(logits, labels).item() == pytest.approx(wanted, rel=1e-5)
    plain = F.binary_cross_entropy_with_logits(logits, labels.float())
    torch.testing.assert_close(FocalLoss(gamma=0)(logits, labels), plain)
    assert FocalLoss()(logits[:0], labels[:0]) == 0
