"""Column-wise results. Predictions, labels, drawing, tracking and metrics all use these types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

if TYPE_CHECKING:
    from PIL import Image

CONTACT_STATES = ("none", "self", "person", "object")
MASK_SIZE = 28

RegionsT = TypeVar("RegionsT", bound="Regions")


@dataclass(eq=False)
class Regions:
    """N boxes with one row of every column each.

    A column that a model does not predict is None. NaN, or -1 in an integer column, marks one
    unknown value.
    """

    boxes: Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    """[N, 4] as x1, y1, x2, y2, in pixels of the upright source."""
    scores: Tensor | None = None
    ids: Tensor | None = None
    """[N] identities that last through a video."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self: RegionsT, rows: Tensor | slice | list[int]) -> RegionsT:
        return self._map(lambda column: column[rows])

    def to(self: RegionsT, device: torch.device | str) -> RegionsT:
        return self._map(lambda column: column.to(device))

    @classmethod
    def cat(cls: type[RegionsT], parts: Sequence[RegionsT]) -> RegionsT:
        """Join the rows of `parts`, keeping the columns that all of them have."""
        columns = {c.name: [getattr(part, c.name) for part in parts] for c in fields(cls)}
        whole = {k: v for k, v in columns.items() if v and all(c is not None for c in v)}
        return cls(**{name: torch.cat(column) for name, column in whole.items()})

    def _map(self: RegionsT, change: Callable[[Tensor], Tensor]) -> RegionsT:
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        return replace(self, **{k: change(v) for k, v in columns.items() if v is not None})


@dataclass(eq=False)
class Hands(Regions):
    contact: Tensor | None = None
    """[N, 4] independent probabilities, in the order of CONTACT_STATES."""
    right: Tensor | None = None
    """[N] probability of being a right hand."""
    portable: Tensor | None = None
    """[N] probability that the touched object is portable."""
    on_face: Tensor | None = None
    """[N] probability that the hand touches its owner's face."""
    object: Tensor | None = None
    """[N] row of the touched object in `Scene.objects`, or -1."""
    masks: Tensor | None = None
    """[N, 28, 28] probabilities that span each box; see `Scene.paste_masks`."""

    def column(self, name: str) -> Tensor:
        """Return a column of probabilities, with NaN throughout if it is absent."""
        values: Tensor | None = getattr(self, name)
        shape = {"contact": (len(CONTACT_STATES),), "masks": (MASK_SIZE, MASK_SIZE)}.get(name, ())
        return self.boxes.new_full((len(self), *shape), torch.nan) if values is None else values

    def five_states(self) -> Tensor:
        """Return 100DOH's state [N]: none, self, person, portable, fixed as 0 to 4; -1 if unsure.

        Of two equally likely states, the later one counts.
        """
        contact, portable = self.column("contact"), self.column("portable")
        likeliest = 3 - contact.nan_to_num().flip(1).argmax(1)
        holds = likeliest == 3
        unsure = (contact.nan_to_num().amax(1) == 0) | (holds & portable.isnan())
        return torch.where(unsure, -1, likeliest + (holds & (portable < 0.5)))


@dataclass(eq=False)
class People(Regions):
    """Faces or bodies."""

    touch: Tensor | None = None
    """[N] probability that the person's own hand is on their face."""


@dataclass(eq=False)
class Scene:
    """What one photo or video frame shows."""

    width: int
    height: int
    hands: Hands = field(default_factory=Hands)
    objects: Regions | None = None
    faces: People | None = None
    bodies: People | None = None
    ignore: Regions | None = None
    """Labels only: areas that are neither foreground nor background."""
    source: str | None = None
    frame: int | None = None
    time: float | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    """A record's other top-level fields, such as `set` and `group`."""
    image: Tensor | None = field(default=None, repr=False)
    """The uint8 RGB [3, H, W] picture that `draw` uses."""

    def map_regions(self, change: Callable[[Any], Regions]) -> Scene:
        """Return a copy with `change` applied to hands, objects, faces, bodies and ignore."""
        values = {part.name: getattr(self, part.name) for part in fields(self)}
        changed: dict[str, Any] = {
            name: change(value) for name, value in values.items() if isinstance(value, Regions)
        }
        return replace(self, **changed)

    def to(self, device: torch.device | str) -> Scene:
        return self.map_regions(lambda regions: regions.to(device))

    def resized(self, width: int, height: int) -> Scene:
        """Return the same scene in the pixels of a `width` x `height` picture."""
        scale = [width / self.width, height / self.height] * 2
        scaled = self.map_regions(lambda r: replace(r, boxes=r.boxes * r.boxes.new_tensor(scale)))
        return replace(scaled, width=width, height=height)

    def touched_boxes(self) -> Tensor:
        """Return the box of each hand's object as [N, 4], NaN for a hand that has none."""
        if self.objects is None or self.hands.object is None:
            return torch.full_like(self.hands.boxes, torch.nan)
        missing = self.objects.boxes.new_full((1, 4), torch.nan)
        return torch.cat([self.objects.boxes, missing])[self.hands.object]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-ready record."""
        from handzoo.records import to_record

        return to_record(self)

    @staticmethod
    def from_dict(record: dict[str, Any]) -> Scene:
        from handzoo.records import from_record

        return from_record(record)

    def paste_masks(self) -> Tensor:
        """Return the hands' masks at the picture's size, as bool [N, height, width]."""
        from handzoo.drawing import paste_masks

        return paste_masks(self)

    def draw(self, image: Image.Image | None = None) -> Image.Image:
        """Return an annotated copy of `image`, by default the picture that was predicted on."""
        from handzoo.drawing import draw

        return draw(self, image)
