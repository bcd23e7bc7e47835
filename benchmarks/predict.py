"""Time each route on 640x480 photos, in turn with torchvision's ResNet-50.

python benchmarks/predict.py [PHOTO...] [--onnx FILE]...
"""

import argparse
import resource
from functools import partial

import torch
import torchvision
from timing import markdown_table, time_in_turn
from torchvision.transforms.v2.functional import resize

import handzoo
from handzoo.cli.detect import SAMPLE
from handzoo.media.photos import read_photo
from handzoo.models.cpu_math import has_fast_bfloat16
from handzoo.models.int8 import has_int8


def each_of(photos, function):
    return [function(photo) for photo in photos]


def onnx_route(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    return lambda photo: session.run(None, {"image": photo.permute(1, 2, 0).contiguous().numpy()})


@torch.no_grad()
def main(paths, exported):
    photos = [resize(read_photo(path), [480, 640]) for path in paths]
    model = handzoo.load("contact_rcnn")
    hands = sum(len(scene.hands) for scene in each_of(photos, model.predict))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(photos)} photos, {hands} hands, {torch.get_num_threads()} threads")
    print(f"Peak memory with contact_rcnn alone: {peak:.2f} GiB\n")

    resnet = torchvision.models.resnet50().eval()
    routes = {"ResNet-50": lambda photo: resnet(photo[None] / 255), "contact_rcnn": model.predict}
    faster = [{"precision": "bfloat16"}] * has_fast_bfloat16()
    faster += [{"precision": "int8"}, {"precision": "int8", "side": 448}] * has_int8()
    for options in faster:
        name = ", ".join(map(str, ["contact_rcnn", *options.values()]))
        routes[name] = handzoo.load("contact_rcnn", **options).predict
    routes["contact_rcnn_lite"] = handzoo.load("contact_rcnn_lite").predict
    routes |= {path: onnx_route(path) for path in exported}

    times = time_in_turn({name: partial(each_of, photos, run) for name, run in routes.items()}, 3)
    each = {name: ms / len(photos) for name, ms in times.items()}
    rows = ([name, ms, 1000 / ms, ms / each["ResNet-50"]] for name, ms in each.items())
    print(markdown_table(["", "ms a photo", "Photos a second", "Time over ResNet-50"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photos", nargs="*", default=[SAMPLE])
    parser.add_argument("--onnx", action="append", default=[])
    arguments = parser.parse_args()
    main(arguments.photos, arguments.onnx)
