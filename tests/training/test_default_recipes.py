import json
from dataclasses import replace

import pytest
import torch

import handzoo
from handzoo.data.photos import read_labelled_photos
from handzoo.training import loop, mask_stage, recipes
from handzoo.training.loop import Run


@pytest.fixture(scope="module")
def labels(shared, tmp_path_factory):
    """Three small photos in which a hand holds something."""
    photos = read_labelled_photos(shared / "data/photos/train.jsonl", ["smoker_negatives"])
    path = tmp_path_factory.mktemp("labels") / "three.jsonl"
    holding = [photo for photo in photos if photo.objects][:3]
    path.write_text("\n".join(json.dumps(photo.to_dict()) for photo in holding))
    return path


def test_contact_rcnn_resumes_to_the_model_of_an_unbroken_run(labels, tmp_path, monkeypatch):
    run = Run(tmp_path / "whole", tmp_path / "cache", length=0.2)
    whole = recipes.train("contact_rcnn", labels, run)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    broken, losses, real_loss = replace(run, folder=tmp_path / "broken"), [], mask_stage.mask_loss

    def dies_at_the_second_step(*arguments):
        losses.append(real_loss(*arguments))
        if len(losses) == 2:
            raise KeyboardInterrupt
        return losses[-1]

    monkeypatch.setattr(mask_stage, "mask_loss", dies_at_the_second_step)
    with pytest.raises(KeyboardInterrupt):
        recipes.train("contact_rcnn", labels, broken)
    recipes.train("contact_rcnn", labels, broken)
    assert handzoo.load(broken.folder).weights_hash() == whole.weights_hash()

    with pytest.raises(ValueError, match="another seed"):
        recipes.train("contact_rcnn", labels, replace(run, seed=1))


def test_the_lite_model_trains_stage_by_stage_as_in_one_go(labels, tmp_path):
    run = Run(tmp_path / "whole", tmp_path / "cache", length=0.05)
    whole = recipes.train("contact_rcnn_lite", labels, run)
    for stages in (("dense",), ("hand",), ()):
        recipes.train("contact_rcnn_lite", labels, replace(run, folder=tmp_path, stages=stages))
    assert handzoo.load(tmp_path).weights_hash() == whole.weights_hash()


def test_intertracker_trains_its_interaction_detector_alone(labels, tmp_path):
    run = Run(tmp_path, tmp_path / "cache", length=0.3)
    trained = recipes.train("intertracker", labels, run, start="intertracker").own_state()
    shipped = handzoo.load("intertracker").own_state()
    changed = {key for key, value in shipped.items() if not torch.equal(value, trained[key])}
    assert {".".join(key.split(".")[:2]) for key in changed} == {
        "interaction.context",
        "interaction.links",
    }


def test_labels_for_another_size_are_refused(labels, tmp_path):
    record = json.loads(labels.read_text().splitlines()[0]) | {"width": 500}
    (tmp_path / "wide.jsonl").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="250x250 when upright, but its labels are for 500x250"):
        recipes.train("contact_rcnn", tmp_path / "wide.jsonl", Run(tmp_path / "run", tmp_path))
