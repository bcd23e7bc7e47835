"""FaceTouch's Table 2: train each encoder in both regimes, and test it on labelled face boxes.

python benchmarks/touch_encoders.py train.jsonl val.jsonl -o runs/encoders
"""

import argparse
from pathlib import Path

import torch

import handzoo
from handzoo.data.photos import read_labelled_photos
from handzoo.media.photos import read_photo
from handzoo.metrics.classification import classification_metrics, draw_roc
from handzoo.models.close_up import windows_around
from handzoo.models.facetouch.classifier import TouchClassifier
from handzoo.models.facetouch.encoders import PAPER_SIDE
from handzoo.models.facetouch.face_head import CONTEXT
from handzoo.models.frame import Frame
from handzoo.training import touch_recipe
from handzoo.training.loop import Run
from handzoo.training.touch_examples import collect_examples
from handzoo.training.views import ViewCache

# Epochs of the encoder stage. One of the ViT's costs as much as 20 of the others'.
EPOCHS = {
    "resnet50": 10,
    "mobilenet_v2": 10,
    "mobilenet_v3": 10,
    "vgg16": 10,
    "imagesig": 20,
    "vit": 4,
}
COLUMNS = ("accuracy", "ap", "precision", "recall", "f1")


def labelled_crops(path):
    crops, truth = [], []
    for photo in read_labelled_photos(path):
        faces = photo.faces[photo.faces.touch.isfinite()]
        frame = Frame(None, read_photo(photo.source), photo.width, photo.height)
        crops.append(frame.crop(windows_around(faces.boxes, CONTEXT), PAPER_SIDE))
        truth.append(faces.touch > 0.5)
    return torch.cat(crops), torch.cat(truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=Path("runs/cache"))
    arguments = parser.parse_args()

    run = Run(arguments.out, arguments.cache)
    model = handzoo.load("facetouch")
    views = ViewCache(read_labelled_photos(arguments.train), model.trunk, run.cache / "views", 1)
    run.reseed("pool")
    crops = touch_recipe.draw_pool(views, collect_examples(model, views), PAPER_SIDE)
    val_crops, truth = labelled_crops(arguments.val)
    print(f"{len(crops.touch)} training examples; {int(truth.sum())} of {len(truth)} val touched")
    print(f"| Encoder | Regime | Parameters | {' | '.join(COLUMNS)} |\n{'|---' * 8}|")

    curves = {"supervised": {}, "contrastive": {}}
    for name, epochs in EPOCHS.items():
        encoder = TouchClassifier(name).encoder
        encoder.load_pretrained()
        pool = crops.through(encoder.fixed, run)
        with torch.no_grad():
            val_features = torch.cat([encoder.fixed(batch) for batch in val_crops.split(64)])
        for regime, curve in curves.items():
            own = Run(run.folder / f"{name}-{regime}", run.cache)
            own.reseed("initial weights")
            classifier = TouchClassifier(name, regime)
            size = sum(weight.numel() for weight in classifier.parameters())
            touch_recipe.fit_classifier(classifier, pool, own, epochs)
            with torch.no_grad():
                curve[name] = classifier.eval()(val_features).sigmoid(), truth
            figures = classification_metrics(*curve[name])
            cells = " | ".join(f"{figures[column]:.3f}" for column in COLUMNS)
            print(f"| {name} | {regime} | {size:,} | {cells} |", flush=True)
    for regime, curve in curves.items():
        draw_roc(curve).save(run.folder / f"roc-{regime}.png")


if __name__ == "__main__":
    main()
