import math

import pytest
import torch

from handzoo import nn


def test_compatibility_is_a_gaussian_around_the_predicted_box():
    hand = torch.tensor([[10.0, 10, 20, 30]])
    offsets = torch.tensor([[1.0, 0, math.log(2), 0]])
    objects = torch.tensor([[15.0, 10, 35, 30], [18, 10, 38, 30]])
    scores = nn.compatibility(offsets, hand, objects).exp()
    torch.testing.assert_close(scores, torch.tensor([[1.0, math.exp(-0.5)]]))


def test_each_loss_term_skips_the_hands_that_lack_its_label():
    predicted = nn.Interaction(torch.zeros(2, 4), torch.zeros(2), torch.zeros(2, 5))
    offsets = torch.tensor([[1.0, -1, 2, 0], [math.nan] * 4])
    losses = nn.interaction_loss(
        predicted, offsets, torch.tensor([math.nan, 1]), torch.tensor([3, -1])
    )
    expected = {"hand_to_object": 1, "side": math.log(2), "state": math.log(5)}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_the_head_takes_no_hands():
    outputs = nn.InteractionHead(12)(torch.zeros(0, 3, 2, 2))
    assert [tuple(output.shape) for output in outputs] == [(0, 4), (0,), (0, 5)]
