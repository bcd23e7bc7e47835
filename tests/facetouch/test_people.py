import math

import pytest
import torch

from handzoo.models.facetouch.counting import find_touches, identify_people
from handzoo.models.facetouch.people import face_rows, hand_evidence, label_bodies, rescore_bodies
from handzoo.scene import Hands, People, Scene

FACE, BODY = torch.tensor([[40.0, 20, 60, 44]]), torch.tensor([[20.0, 15, 80, 155]])
RIGHT = torch.tensor([200.0, 0, 200, 0])
NOBODY = torch.zeros(0, 4)


def frame(index, faces, bodies, touch=0.0):
    faces, bodies = (People(b, touch=torch.full((len(b),), touch)) for b in (faces, bodies))
    return Scene(400, 200, faces=faces, bodies=bodies, source="a.mp4", frame=index, time=index / 10)


def test_a_child_in_front_keeps_its_own_face():
    child_face, child = torch.tensor([[42.0, 80, 58, 98]]), torch.tensor([[30.0, 78, 70, 155]])
    bodies = torch.cat([BODY, child, BODY + RIGHT])
    assert face_rows(torch.cat([child_face, FACE]), bodies).tolist() == [1, 0, -1]
    assert face_rows(child_face, bodies).tolist() == [-1, 0, -1]
    assert face_rows(NOBODY, bodies).tolist() == [-1, -1, -1]


def test_a_face_vouches_for_its_body_and_not_for_a_copy():
    legs = torch.tensor([[25.0, 90, 75, 160]])
    bodies = People(torch.cat([BODY, legs, BODY + RIGHT]), torch.full((3,), 0.4))
    scores = rescore_bodies(bodies, People(FACE, torch.tensor([0.9]))).scores
    assert scores.tolist() == pytest.approx([0.6, 0.24, 0.4])


def test_a_weak_copy_does_not_take_the_face():
    tighter = torch.tensor([[22.0, 20, 78, 150]])
    bodies = People(torch.cat([BODY, tighter]), torch.tensor([0.49, 0.3]))
    scores = rescore_bodies(bodies, People(FACE, torch.ones(1))).scores
    assert scores.tolist() == pytest.approx([0.7, 0.18])


def test_a_hand_speaks_for_one_head():
    heads = torch.cat([FACE, FACE + torch.tensor([22, 0, 22, 0]), FACE + RIGHT])
    hands = Hands(torch.tensor([[45.0, 35, 63, 55]]), on_face=torch.tensor([0.75]))
    assert hand_evidence(heads, hands).tolist() == [0.75, 0, 0]
    assert hand_evidence(heads, Hands()).tolist() == [0, 0, 0]


def test_bodies_take_the_labels_of_their_faces():
    labels = frame(0, FACE, NOBODY, touch=1.0)
    labels.hands = Hands(FACE + 2 * RIGHT, on_face=torch.ones(1))
    with_face, turned_away, unsure = label_bodies(BODY + RIGHT * torch.arange(3)[:, None], labels)
    assert with_face == 1 and turned_away == 0 and math.isnan(unsure)


def test_an_id_survives_a_long_hidden_face():
    frames = [frame(n, NOBODY if 5 <= n < 60 else FACE, BODY) for n in range(70)]
    scenes = list(identify_people(frames))
    assert {n for s in scenes for n in (*s.faces.ids.tolist(), *s.bodies.ids.tolist())} == {0}


def test_two_people_keep_their_ids_and_a_flicker_gets_none():
    faces, bodies = torch.cat([FACE, FACE + RIGHT]), torch.cat([BODY, BODY + RIGHT])
    frames = [frame(n, faces, bodies.flip(0)) for n in range(4)]
    frames[2] = frame(2, torch.cat([faces.flip(0), FACE + 130]), bodies)
    scenes = list(identify_people(frames))
    assert [s.faces.ids.tolist() for s in scenes] == [[0, 1], [0, 1], [1, 0, -1], [0, 1]]
    assert [s.bodies.ids.tolist() for s in scenes] == [[1, 0], [1, 0], [0, 1], [1, 0]]


def test_one_chin_rest_is_one_bout():
    touch = [0.0] * 10 + [0.9] * 20 + [0.1] * 2 + [0.4] * 8 + [0.0] * 20 + [0.9] + [0.0] * 40
    frames = [frame(n, NOBODY if 15 < n < 25 else FACE, BODY, p) for n, p in enumerate(touch)]
    saved = (Scene.from_dict(scene.to_dict()) for scene in identify_people(frames))
    touches = find_touches(saved)
    (bout,), (person,) = touches.rows(), touches.summary()
    assert (bout["person_id"], bout["start_frame"], bout["end_frame"]) == (0, 10, 39)
    assert person["touches"] == 1
    assert person["seconds_observed"] == pytest.approx(10)
    assert person["touches_per_hour"] == pytest.approx(360)
