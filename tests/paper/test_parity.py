"""Imported synthetic checkpoints against the outputs of the authors' code."""

from dataclasses import replace

import pytest
import torch

PIXELS, PROBABILITY = 0.05, 2e-4


def close(actual, expected, tolerance):
    expected = torch.as_tensor(expected, dtype=torch.float32)
    torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["unresized", "no_objects", "landscape", "portrait", "demo"])
def test_contacthands(authors, name):
    imported = authors("contacthands")
    model, case = imported.model, imported.cases[name]
    pixels, resize, wanted = imported.picture(case), case["resize"], case["hands"]
    model.config = replace(
        imported.config,
        min_size=resize.get("min_size", min(pixels.shape[1:])),
        max_size=resize.get("max_size", 1333),
        demo_width=resize.get("width"),
    )
    resized, scale = model.resize(pixels, training=False)
    if "intermediates" in case:
        checksum = imported.synth.checksum(resized.flip(0).permute(1, 2, 0).numpy())
        assert checksum == case["intermediates"]["resized_bgr"]["checksum"]

    objects = torch.tensor(case["object_boxes"]).view(-1, 4) / torch.tensor(scale * 2)
    scene = model.predict(pixels, objects=objects).resized(*reversed(case["output_size"]))
    close(scene.hands.boxes, wanted["boxes"], PIXELS)
    close(scene.hands.scores, wanted["scores"], PROBABILITY)
    close(scene.hands.contact, wanted["contact"], PROBABILITY)
    close(scene.hands.masks.mean((1, 2)), wanted["mask_mean"], PROBABILITY)
    close(scene.hands.masks[:, 1::5, 2::5].flatten(1), wanted["mask_samples"], PROBABILITY)
    areas = scene.paste_masks().sum((1, 2)).tolist()
    for area, expected in zip(areas, wanted["mask_area"], strict=True):
        assert area == pytest.approx(expected, abs=5 + expected / 1000)


@pytest.mark.parametrize("name", ["unresized", "landscape", "portrait"])
def test_doh(authors, name):
    imported = authors("doh")
    model, case = imported.model, imported.cases[name]
    model.config = replace(imported.config, **case["settings"])
    scene = model.predict(imported.picture(case))
    hands, objects = torch.tensor(case["hands"]), torch.tensor(case["objects"])
    for found, rows in ((scene.hands, hands), (scene.objects, objects)):
        close(found.boxes, rows[:, :4], PIXELS)
        close(found.scores, rows[:, 4], PROBABILITY)
    close(scene.hands.five_states(), hands[:, 5], 0)
    close(scene.hands.offsets, hands[:, 6:9], PROBABILITY)
    close(scene.hands.right > 0.5, hands[:, 9], 0)
    assert scene.hands.object.tolist() == case["matches"]


def test_defaults_are_the_authors_settings(authors):
    doh, contact = authors("doh"), authors("contacthands")
    assert replace(doh.config, **doh.cases["landscape"]["settings"]) == doh.config
    assert (contact.config.min_size, contact.config.max_size) == (800, 1333)


@pytest.mark.parametrize(("name", "total", "unused"), [("contacthands", 585, 5), ("doh", 642, 104)])
def test_import_accounts_for_every_tensor(authors, name, total, unused):
    assert (
        f"{total} tensors, {total - unused} were converted and {unused} " in authors(name).printed
    )


@pytest.mark.parametrize("name", ["contacthands", "doh"])
@torch.no_grad()
def test_a_batch_of_mixed_sizes_equals_its_single_images(authors, name):
    imported = authors(name)
    model, pixels = imported.model, imported.picture(imported.cases["unresized"])
    model.config = replace(imported.config, min_size=128, proposals=16, min_score=0.05)
    images = [pixels, pixels.mT, pixels.flip(2)]
    options = {"objects": lambda some: [[[9, 9, 99, 99]]] * len(some)} if name != "doh" else {}
    for image, together in zip(images, model(images, **options), strict=True):
        alone = model.predict(image, **options)
        assert len(alone.hands)
        close(together.hands.boxes, alone.hands.boxes, PIXELS)
        close(together.hands.contact, alone.hands.contact, PROBABILITY)
