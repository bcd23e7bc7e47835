import numpy as np
import pytest
import torch

from handzoo.metrics.touch import covered_shares
from handzoo.models.facetouch.cover import COLOUR, CoveredScene, cover_of, steady
from handzoo.scene import Hands, People, Regions

FACE, BODY, ELSEWHERE = [40, 20, 60, 44], [20, 15, 80, 195], [150, 100, 170, 124]


def found(*boxes, score=0.9):
    return People(torch.tensor(boxes).float().view(-1, 4), torch.full((len(boxes),), score))


def hides(cover, box):
    return covered_shares(cover.boxes, found(box).boxes).item() == 1


def video(faces, hands=(), fps=10):
    for index, each in enumerate(faces):
        cover = cover_of(each, found(), 0.5)
        seen = Hands(found(*hands).boxes)
        yield CoveredScene(200, 200, seen, cover=cover, frame=index, time=index / fps)


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("heat", [None, torch.rand(200, 200)])
def test_a_drawing_does_not_depend_on_the_faces_pixels(scale, heat):
    scene = CoveredScene(200, 200, faces=found(FACE), cover=cover_of(found(FACE), found(), 0.5))
    first = torch.randint(256, (3, 200 * scale, 200 * scale), dtype=torch.uint8)
    second, kept = first.clone(), first.clone()
    x1, y1, x2, y2 = (n * scale for n in FACE)
    second[:, y1:y2, x1:x2] += 128
    assert np.array_equal(scene.draw(first, heat=heat), scene.draw(second, heat=heat))
    assert torch.equal(first, kept)
    assert scene.covered(first).getpixel((x1, y1)) == COLOUR
    assert scene.covered(first).getpixel((199, 199)) == tuple(first[:, 199, 199].tolist())


def test_the_cover_follows_a_resize():
    scene = CoveredScene(200, 200, cover=Regions(found(FACE).boxes))
    assert scene.resized(400, 400).to("cpu").cover.boxes.tolist() == [[80, 40, 120, 88]]


def test_min_score_cannot_uncover_a_face():
    assert hides(cover_of(found(FACE, score=0.2), found(), min_score=1), FACE)
    assert hides(cover_of(found(FACE, score=0.02), found(), min_score=0.01), FACE)


def test_the_fallback_covers_each_faceless_persons_head():
    other_body, other_face = [120, 15, 180, 195], [140, 20, 160, 44]
    cover = cover_of(found(FACE), found(BODY, other_body), 0.5)
    assert hides(cover, FACE) and hides(cover, other_face)
    assert not hides(cover, [20, 60, 30, 70]) and not hides(cover, [140, 150, 160, 170])
    lying = cover_of(found(), found([10, 100, 190, 150]), 0.5)
    assert hides(lying, [10, 120, 35, 145]) and hides(lying, [165, 120, 190, 145])


def test_the_cover_bridges_dropouts_and_the_first_frames():
    faces = [found()] * 3 + [found(FACE)] + [found()] * 8 + [found(FACE)] + [found()] * 20
    scenes = list(steady(video(faces)))
    assert [scene.frame for scene in scenes] == list(range(33))
    assert all(hides(scene.cover, FACE) for scene in scenes[:23])
    assert not len(scenes[-1].cover)


def test_the_cover_stays_while_a_hand_hides_the_face():
    fading = [found(FACE, score=score) for score in (0.9, 0.4, 0.2)]
    scenes = steady(video([*fading, *[found()] * 100], hands=[[42, 25, 62, 50]]))
    assert all(hides(scene.cover, FACE) for scene in scenes)


def test_a_hand_does_not_hold_the_cover_of_a_face_that_is_in_view():
    faces = [found([10, 0, 90, 90]), *[found(FACE)] * 20]
    *_, last = steady(video(faces, hands=[[42, 25, 62, 50]]))
    assert len(last.cover) == 1 and hides(last.cover, FACE)


@pytest.mark.parametrize("fps", [0.2, 30])
def test_both_places_are_covered_around_a_cut(fps):
    scenes = list(steady(video([found(FACE), found(), found(ELSEWHERE)], fps=fps)))
    assert hides(scenes[1].cover, FACE) and hides(scenes[1].cover, ELSEWHERE)


def test_a_video_that_breaks_off_keeps_its_frames():
    def broken():
        yield from video([found(FACE)] * 3)
        raise OSError("cut short")

    frames = []
    with pytest.raises(OSError, match="cut short"):
        frames.extend(scene.frame for scene in steady(broken()))
    assert frames == [0, 1, 2]
