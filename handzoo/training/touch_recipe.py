"""How facetouch's face head and touch classifier are trained, in either regime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from tqdm import tqdm

from handzoo import zoo
from handzoo.data.touch_folders import is_sorted_photo
from handzoo.models.close_up import CROP_SIDE
from handzoo.models.facetouch.classifier import TouchClassifier
from handzoo.models.facetouch.face_head import face_loss, touch_of
from handzoo.models.facetouch.model import FaceTouch
from handzoo.nn import FocalLoss, ProjectionHead, SupConLoss
from handzoo.scene import Scene
from handzoo.training.loop import Run, Stage, adamw
from handzoo.training.touch_examples import (
    Example,
    augmented_crops,
    collect_examples,
    draw_examples,
    epoch_size,
)
from handzoo.training.views import ViewCache

FACE_EPOCHS = 5
ENCODER_EPOCHS = 20
HEAD_EPOCHS = 10
BATCH = 64
RATE = 1e-3
CONTRASTIVE_WEIGHT = 0.2


@dataclass
class Pool:
    """Two augmented views of each of N examples, as crops or features [N, 2, ...]."""

    features: Tensor
    touch: Tensor

    @torch.no_grad()
    def through(self, encode: Callable[[Tensor], Tensor], run: Run) -> Pool:
        """Apply, once, a step that is not being trained."""
        batches = self.features.flatten(0, 1).split(BATCH)
        with torch.autocast(self.touch.device.type, torch.bfloat16, run.dtype != torch.float32):
            encoded = [encode(batch.float()).to(run.dtype) for batch in batches]
        return Pool(torch.cat(encoded).unflatten(0, (-1, 2)), self.touch)


def train(model: FaceTouch, photos: Sequence[Scene], run: Run) -> None:
    """Only the default encoder, given labelled boxes, changes how faces are found."""
    views = ViewCache(photos, model.trunk, run.cache / "views", count=1)
    trains_faces = _trains_faces(model, photos)
    model.classifier.encoder.load_pretrained()
    examples = collect_examples(model.eval(), views)
    if trains_faces:
        run.reseed("examples")
        run.fit(face_stage(model, views, examples, FACE_EPOCHS))
    if trains_faces and not model.classifier.contrastive:
        return
    run.reseed("pool")
    pool = draw_pool(views, examples, model.classifier.encoder.side).through(model.features, run)
    fit_classifier(model.classifier, pool, run, 0 if trains_faces else ENCODER_EPOCHS)


def fit_classifier(classifier: TouchClassifier, pool: Pool, run: Run, epochs: float) -> None:
    """Train the encoder for `epochs`, and then in the contrastive regime the head alone."""
    run.reseed("projection")
    if epochs:
        run.fit(encoder_stage(classifier, pool, epochs))
    if classifier.contrastive:
        run.fit(head_stage(classifier.eval(), pool.through(classifier.encoder, run), HEAD_EPOCHS))


def _trains_faces(model: FaceTouch, photos: Sequence[Scene]) -> bool:
    return model.reads_close_ups and not any(map(is_sorted_photo, photos))


def prepare(model: FaceTouch, photos: Sequence[Scene]) -> None:
    """Start a new face head from the hand's, or take the shipped one if it will not be trained."""
    if _trains_faces(model, photos):
        # These adapters already know hands, and whether one is on a face.
        model.face.encoder.load_state_dict(model.detector.hand.encoder.state_dict())
        return
    shipped = zoo.load(model.name)
    assert isinstance(shipped, FaceTouch)
    model.face.load_state_dict(shipped.face.state_dict())
    if model.reads_close_ups:
        model.classifier.encoder.load_state_dict(shipped.classifier.encoder.state_dict())


def face_stage(
    model: FaceTouch, views: ViewCache, examples: list[Example], epochs: float
) -> Stage[Example]:
    """Adapt the close-up to finding faces and to touch at once."""
    classifier = model.classifier
    projection = ProjectionHead(classifier.encoder.width).to(model.device)

    def loss(batch: list[Example], epoch: int) -> dict[str, Tensor]:
        crops, targets = augmented_crops(views, batch, CROP_SIDE)
        close_ups = model.face(views.trunk, crops)
        sure = touch_of(targets).isfinite()
        vectors, touch = classifier.encoder(close_ups.tokens[sure]), touch_of(targets)[sure]
        losses = face_loss(close_ups, targets)
        losses["touch"] = 2 * FocalLoss()(classifier.decide(vectors), touch)
        if classifier.contrastive:
            losses["contrastive"] = CONTRASTIVE_WEIGHT * SupConLoss()(projection(vectors), touch)
        return losses

    readers = nn.ModuleList([model.face.locate, model.face.describe, classifier, projection])
    optimizer = adamw(model.face.encoder.parameters(), 1.2e-3, decay=0.02)
    optimizer.add_param_group({"params": readers.parameters(), "lr": RATE, "weight_decay": 0.05})
    # One long draw reaches far more of the common kinds than a short one repeated.
    items = draw_examples(examples, round(epoch_size(examples) * epochs))
    module = nn.ModuleList([model.face.encoder, readers])
    return Stage("faces", module, items, loss, optimizer, epochs=1, batch=32)


def draw_pool(views: ViewCache, examples: list[Example], side: int) -> Pool:
    people = [example for example in examples if example.kind != "not a face"]
    drawn = draw_examples(people, epoch_size(examples))
    crops = torch.stack(
        [
            augmented_crops(views, [example] * 2, side)[0].byte()
            for example in tqdm(drawn, "cropping", mininterval=2)
        ]
    )
    return Pool(crops, torch.tensor([example.touch for example in drawn], device=crops.device))


def encoder_stage(classifier: TouchClassifier, pool: Pool, epochs: float) -> Stage[int]:
    """The only stage of the supervised regime, and the first of the contrastive one."""
    projection = ProjectionHead(classifier.encoder.width).to(pool.touch.device)

    def supervised(rows: list[int], epoch: int) -> dict[str, Tensor]:
        logits = classifier(pool.features[rows, epoch % 2])
        return {"touch": FocalLoss()(logits, pool.touch[rows])}

    def contrastive(rows: list[int], epoch: int) -> dict[str, Tensor]:
        points = projection(classifier.encoder(pool.features[rows].flatten(0, 1)))
        return {"contrastive": SupConLoss()(points.unflatten(0, (-1, 2)), pool.touch[rows])}

    # A frozen network stays out of the checkpoints.
    parts = classifier.encoder.children()
    trained = [part for part in parts if any(p.requires_grad for p in part.parameters())]
    module = nn.ModuleList([*trained, classifier.head, projection])
    loss = contrastive if classifier.contrastive else supervised
    rows = range(len(pool.touch))
    return Stage("encoder", module, rows, loss, adamw(module.parameters(), RATE), epochs, BATCH)


def head_stage(classifier: TouchClassifier, pool: Pool, epochs: float) -> Stage[int]:
    """The contrastive regime's second stage, on the frozen encoder's vectors."""
    vectors, touch = pool.features.flatten(0, 1), pool.touch.repeat_interleave(2)

    def loss(rows: list[int], epoch: int) -> dict[str, Tensor]:
        return {"touch": FocalLoss()(classifier.decide(vectors[rows]), touch[rows])}

    optimizer = adamw(classifier.head.parameters(), RATE)
    return Stage("head", classifier.head, range(len(touch)), loss, optimizer, epochs, 4 * BATCH)
