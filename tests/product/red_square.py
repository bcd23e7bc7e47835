"""A stand-in model that calls the red part of a picture a hand. As a script, it is the CLI."""

import os
import signal
from dataclasses import dataclass

import torch

from handzoo.media.pixels import to_pixel_list
from handzoo.models.base import ZooModel
from handzoo.scene import Hands, Scene


class RedSquare(ZooModel):
    name = "red_square"

    @dataclass(frozen=True)
    class Config:
        min_score: float = 0.5
        widths: tuple[int, ...] = (3, 4)

    def __init__(self, config=None):
        super().__init__(config)
        self.contact = torch.nn.Linear(*self.config.widths)
        self.seen = 0

    def forward(self, images):
        return [self._analyse(image) for image in to_pixel_list(images)]

    def _analyse(self, image):
        self.seen += 1
        if str(self.seen) == os.environ.get("KILL_AT_PICTURE"):
            os.kill(os.getpid(), signal.SIGKILL)
        if image.shape[1] == 13:
            raise ValueError("too many pairs")
        ys, xs = ((image[0] > 160) & (image[1] < 90)).nonzero().T
        scene = Scene(image.shape[2], image.shape[1])
        if len(xs) and self.min_score <= 0.9:
            box = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).float()
            contact = self.contact(image.float().mean((1, 2)) / 255).sigmoid()
            scene.hands = Hands(box[None], torch.tensor([0.9]), contact=contact[None])
        return scene

    def loss(self, images, targets):
        raise NotImplementedError


if __name__ == "__main__":
    from handzoo.cli import app
    from handzoo.zoo import ZOO, Entry

    ZOO["red_square"] = Entry("__main__:RedSquare")
    app()
