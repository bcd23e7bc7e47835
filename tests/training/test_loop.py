import pytest
import torch

from handzoo.training import loop
from handzoo.training.loop import Run, Stage, adamw


class KilledError(Exception):
    pass


def fit(folder, *, seed=0, dies_after=None):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(3, 1))
    inputs, batches = torch.randn(10, 3), []

    def loss(batch, epoch):
        if len(batches) == dies_after:
            raise KilledError
        batches.append(batch)
        return {"error": (module(inputs[batch]).float() - 1).square().mean()}

    stage = Stage("line", module, range(10), loss, adamw(module.parameters(), 0.1), 3, batch=4)
    Run(folder, folder, seed).fit(stage)
    return torch.nn.utils.parameters_to_vector(module.parameters()), batches


def test_a_resumed_stage_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    unbroken, batches = fit(tmp_path / "a")
    with pytest.raises(KilledError):
        fit(tmp_path / "b", dies_after=4)
    resumed, remaining = fit(tmp_path / "b")
    assert remaining == batches[4:]
    assert torch.equal(resumed, unbroken)


def test_an_epoch_shows_every_item_once_in_an_order_that_the_seed_sets(tmp_path):
    batches = fit(tmp_path / "a")[1]
    assert sorted(item for batch in batches[3:6] for item in batch) == list(range(10))
    assert batches != fit(tmp_path / "b", seed=1)[1]


def test_a_finished_stage_is_only_loaded(tmp_path):
    trained, _ = fit(tmp_path)
    loaded, batches = fit(tmp_path)
    assert not batches
    assert torch.equal(loaded, trained)
