"""Time `predict` on 640x480 photos against torchvision's ResNet-50, and report peak memory.

Usage: python benchmarks/predict.py [PHOTO...]
"""

import resource
import sys
from functools import partial

import torch
import torchvision
from timing import compare
from torchvision.transforms.v2.functional import resize

import handzoo
from handzoo.cli.detect import SAMPLE
from handzoo.media.photos import read_photo
from handzoo.models.cpu_math import has_fast_bfloat16


def predict_each(model, photos):
    return [model.predict(photo) for photo in photos]


@torch.no_grad()
def main() -> None:
    photos = [resize(read_photo(path), [480, 640]) for path in sys.argv[1:] or [SAMPLE]]
    model = handzoo.load("contact_rcnn")
    hands = sum(len(scene.hands) for scene in predict_each(model, photos))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(photos)} photos, {hands} hands, {torch.get_num_threads()} threads")
    print(f"Peak memory with contact_rcnn alone: {peak:.2f} GiB\n")

    resnet = torchvision.models.resnet50().eval()
    rivals = {
        "ResNet-50": lambda: [resnet(photo[None] / 255) for photo in photos],
        "contact_rcnn": partial(predict_each, model, photos),
    }
    if has_fast_bfloat16():
        fast = handzoo.load("contact_rcnn", precision="bfloat16")
        rivals["contact_rcnn, bfloat16"] = partial(predict_each, fast, photos)
    compare(rivals, seconds=6)


if __name__ == "__main__":
    main()
