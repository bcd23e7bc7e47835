import torch

from handzoo.models.intertracker.sides import reconcile_sides
from handzoo.scene import Regions


def regions(*boxes):
    return Regions(torch.tensor(boxes).float().view(-1, 4), torch.ones(len(boxes)))


def test_a_sure_hand_corrects_its_partner_and_nobody_else():
    hands = regions([10, 50, 30, 70], [70, 50, 90, 70], [210, 50, 230, 70])
    bodies = regions([0, 0, 100, 200], [200, 0, 300, 200])
    right = reconcile_sides(torch.tensor([4.0, 0.5, 0.5]), hands, bodies)
    assert (right > 0).tolist() == [True, False, True]
    assert right[2] == 0.5


def test_hands_without_bodies_keep_their_sides():
    hands, right = regions([10, 50, 30, 70], [70, 50, 90, 70]), torch.tensor([4.0, 0.5])
    assert torch.equal(reconcile_sides(right, hands, regions()), right)
    assert reconcile_sides(right[:0], regions(), regions()).shape == (0,)
