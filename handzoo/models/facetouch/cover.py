"""Where faces may be, and pictures in which those places are painted over."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from handzoo import boxes as box_ops
from handzoo.drawing import draw
from handzoo.media.photos import to_pillow
from handzoo.media.pixels import Picture, to_pixels
from handzoo.models.facetouch.people import SURE_SCORE, above, face_rows, head_regions
from handzoo.scene import Regions, Scene
from handzoo.video.identities import moment

# A blur or a mosaic can be undone or matched; a flat colour keeps nothing of what it replaces.
COLOUR = (96, 102, 114)
MARGIN = 1.4
FACE_SCORE = 0.1
BODY_SCORE = 0.3
HOLD_SECONDS = 1.0
LOOK_AHEAD_SECONDS = 0.4
DRIFT_PER_SECOND = 0.4
SAME_IOU = 0.5
HEAT_OPACITY = 0.7


@dataclass(eq=False)
class CoveredScene(Scene):
    """A scene whose drawings hide faces. `image` stays clean."""

    cover: Regions = field(default_factory=Regions)
    """The boxes to paint over. They score as their face did, and 0 without one."""

    def covered(self, image: Picture | None = None) -> Image.Image:
        """Return a copy of `image`, by default of the scene's own, with its faces painted over."""
        source = self.image if image is None else image
        if source is None:
            raise ValueError("this scene holds no picture; pass one, as in scene.draw(path)")
        picture = to_pillow(to_pixels(source))
        scale = torch.tensor([picture.width / self.width, picture.height / self.height] * 2)
        for box in box_ops.clip(self.cover.boxes.cpu() * scale, *picture.size):
            picture.paste(COLOUR, (*box[:2].floor().int().tolist(), *box[2:].ceil().int().tolist()))
        return picture

    def draw(self, image: Picture | None = None, *, heat: Tensor | None = None) -> Image.Image:
        """Annotate the covered picture, over `heat` [H, W] in 0..1 such as a Grad-CAM."""
        picture = self.covered(image)
        if heat is not None:
            grey = Image.fromarray((heat * 255).byte().cpu().numpy()).resize(picture.size)
            colours = ImageOps.colorize(grey, "#3b0f70", "#fde725", mid="#e8482c")
            picture.paste(colours, mask=grey.point(lambda n: min(2 * n, 255) * HEAT_OPACITY))
        shown = self
        if self.faces is not None and self.bodies is not None:
            faceless = face_rows(self.faces.boxes, self.bodies.boxes) < 0
            shown = replace(self, bodies=self.bodies[faceless])
        return draw(shown, picture)


def cover_of(faces: Regions, bodies: Regions, min_score: float) -> Regions:
    """Cover even unlikely faces, and the head region of each body that has no sure face.

    `min_score` can lower the cover's own thresholds, and never raises them.
    """
    faces = above(faces, min(FACE_SCORE, min_score))
    bodies = above(bodies, min(BODY_SCORE, min_score))
    faceless = face_rows(above(faces, SURE_SCORE).boxes, bodies.boxes) < 0
    heads = box_ops.grow(head_regions(bodies.boxes[faceless]), 1.1)
    # A profile's box is narrow, and leaves out the ear and the tip of the nose.
    around = box_ops.grow(faces.boxes.lerp(box_ops.squares(faces.boxes), 0.7), MARGIN)
    return Regions.cat([Regions(around, faces.scores), Regions(heads, heads.new_zeros(len(heads)))])


def steady(scenes: Iterable[CoveredScene]) -> Iterator[CoveredScene]:
    """Carry each cover of a video to the frames around it that lack it, and yield a little late."""
    memory = _Memory()
    waiting: deque[CoveredScene] = deque()
    try:
        for scene in scenes:
            _, time = moment(scene)
            for earlier in waiting:
                fresh = scene.cover[~_same(scene.cover, earlier.cover).any(1)]
                earlier.cover = Regions.cat([earlier.cover, fresh])
            while waiting and time - moment(waiting[0])[1] >= LOOK_AHEAD_SECONDS:
                yield waiting.popleft()
            waiting.append(replace(scene, cover=memory.update(scene, time)))
    except Exception:
        # A video that breaks off still gives its good frames.
        yield from waiting
        raise
    yield from waiting


def _same(a: Regions, b: Regions) -> Tensor:
    return box_ops.iou(a.boxes[:, None], b.boxes) > SAME_IOU


class _Memory:
    def __init__(self) -> None:
        self.covers = Regions(scores=torch.zeros(0))
        self.unseen = torch.zeros(0)
        """Each cover's seconds without a detection, or a hand in front of it."""
        self.time = 0.0

    def update(self, scene: CoveredScene, time: float) -> Regions:
        """Return the scene's own covers and those that it has lost."""
        own, old = scene.cover.to("cpu"), self.covers
        assert own.scores is not None and old.scores is not None
        same = _same(old, own)
        # A face that fades behind a hand is still the sure face that it was.
        inherited = torch.cat([same * old.scores[:, None], own.scores[None]]).amax(0)
        at_hand = (box_ops.gaps(old.boxes[:, None], scene.hands.boxes.cpu()) == 0).any(1)
        centres = box_ops.centres(above(own, SURE_SCORE).boxes)
        in_view = box_ops.contains(box_ops.grow(old.boxes, 1 / MARGIN)[:, None], centres).any(1)
        hidden = at_hand & (old.scores >= SURE_SCORE) & ~in_view
        held = ~same.any(1) & (self.unseen <= HOLD_SECONDS)
        unseen = torch.where(hidden, 0, self.unseen + time - self.time)[held]

        self.covers = Regions.cat([Regions(own.boxes, inherited), old[held]])
        self.unseen, self.time = F.pad(unseen, (len(own), 0)), time
        drift = 1 + DRIFT_PER_SECOND * self.unseen.clamp(max=HOLD_SECONDS)[:, None]
        grown = replace(self.covers, boxes=box_ops.grow(self.covers.boxes, drift))
        return grown.to(scene.cover.boxes.device)
