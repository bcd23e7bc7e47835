"""What every zoo model can do, and the base of those that share the frozen trunk."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from handzoo.media.pixels import Images, Picture, to_pixel_list, to_pixels
from handzoo.media.prefetch import prefetched_batches
from handzoo.models.frame import Frame, encode
from handzoo.models.int8 import has_int8
from handzoo.models.trunk import Trunk
from handzoo.scene import Scene
from handzoo.weights import FILE_NAME, Checkpoint, HubFile, WeightsError, digest, push

TRUNK_DEPTH = 10
TRUNK_FILE = HubFile(
    "facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
GPU_BATCH = 8

CARD = """---
library_name: handzoo
tags: [hands, {name}]
---
# {name}

Load it with `handzoo.load(FOLDER_OR_REPO_ID)`. Weights that derive from those shipped with handzoo
are for research use, as their training photos are.
"""


def pretrained_trunk() -> Trunk:
    published = load_file(TRUNK_FILE.fetch())
    with torch.device("meta"):
        trunk = Trunk(TRUNK_DEPTH)
    trunk.load_dinov2(published)
    return trunk


class ZooModel(nn.Module, ABC):
    name: ClassVar[str]
    """The zoo name."""
    Config: ClassVar[type[Any]]
    """A frozen dataclass of JSON values, all with defaults, among them `min_score`."""

    def __init__(self, config: Any = None) -> None:
        super().__init__()
        self.config: Any = self.Config() if config is None else config
        self.min_score = self.config.min_score
        self._precision = "float32"

    @property
    def min_score(self) -> float:
        """The score under which the detector drops a detection."""
        return float(self.config.min_score)

    @min_score.setter
    def min_score(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise ValueError(f"min_score must be from 0 to 1, got {value}")
        self.config = replace(self.config, min_score=value)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def precision(self) -> str:
        """The type that the trunk runs in."""
        return self._precision

    @property
    def default_batch(self) -> int:
        """One picture already fills a CPU's cores."""
        return 1 if self.device.type == "cpu" else GPU_BATCH

    @abstractmethod
    def forward(self, images: Images) -> list[Scene]:
        """Analyse RGB [3, H, W] images, float in [0, 1] or uint8; see `to_pixel_list`."""

    @abstractmethod
    def loss(self, images: Images, targets: Sequence[Scene]) -> dict[str, Tensor]:
        """Return the named terms of the training loss."""

    @torch.no_grad()
    def predict(self, image: Picture, **options: Any) -> Scene:
        """Analyse a path, a PIL image, an RGB array [H, W, 3] or a tensor [3, H, W]."""
        pixels = to_pixels(image)
        scene: Scene = self([pixels], **options)[0]
        source = str(image) if isinstance(image, str | Path) else None
        return replace(scene, source=source, image=pixels)

    def stream(
        self, video: str | Path, fps: float | None = None, batch: int | None = None
    ) -> Iterator[Scene]:
        """Yield a scene for every frame, or for about `fps` frames a second, in flat memory."""
        from handzoo.media.video import read_video

        state = None
        size = self.default_batch if batch is None else batch
        for frames in prefetched_batches(read_video(video, fps), size):
            with torch.no_grad():
                images, times = [f.pixels for f in frames], [f.time for f in frames]
                scenes, state = self.advance(images, times, state)
            for scene, at in zip(scenes, frames, strict=True):
                yield replace(
                    scene, source=str(video), frame=at.index, time=at.time, image=at.pixels
                )

    def advance(
        self, images: list[Tensor], times: list[float], state: Any
    ) -> tuple[list[Scene], Any]:
        """Analyse a video's next frames. Models with a memory override this.

        `state` is None at the start of each video, then whatever the last call returned.
        """
        return self(images), state

    def set_precision(self, precision: str) -> None:
        """Run the frozen trunk, which takes most of the time, in another type.

        "auto" is float16 on a CUDA GPU, and float32 elsewhere.
        """
        known = ("auto", *PRECISIONS, "int8")
        if precision not in known:
            raise ValueError(f"precision must be one of {', '.join(known)}, got {precision!r}")
        trunks = [module for module in self.modules() if isinstance(module, Trunk)]
        if precision == "auto":
            precision = "float16" if trunks and self.device.type == "cuda" else "float32"
        if not trunks and precision != "float32":
            raise ValueError(f"{self.name} runs in float32 only")
        if precision == "int8" and not (self.device.type == "cpu" and has_int8()):
            raise ValueError("int8 needs an x86 CPU")
        for trunk in trunks:
            trunk.to(PRECISIONS.get(precision, torch.float32))
            trunk.set_int8(precision == "int8")
        self._precision = precision

    def own_state(self) -> dict[str, Tensor]:
        """Return the state that is saved: all but the trunk, which comes from the Hub."""
        modules = self.named_modules(remove_duplicate=False)
        trunks = tuple(f"{path}." for path, module in modules if isinstance(module, Trunk))
        return {k: v for k, v in self.state_dict().items() if not k.startswith(trunks)}

    def load_own_state(self, tensors: Mapping[str, Tensor], origin: object = "the state") -> None:
        """Load exactly the keys and shapes of `own_state`, or raise and change nothing."""
        own = self.own_state()
        faults = {
            "missing keys": own.keys() - tensors.keys(),
            "unexpected keys": tensors.keys() - own.keys(),
            "wrong shapes": {k for k in own if k in tensors and own[k].shape != tensors[k].shape},
        }
        if found := [
            f"{fault} {', '.join(sorted(keys)[:5])}{', ...' if len(keys) > 5 else ''}"
            for fault, keys in faults.items()
            if keys
        ]:
            raise WeightsError(f"{origin} does not fit {self.name}: {'; '.join(found)}")
        self.load_state_dict(tensors, strict=False)

    def weights_hash(self) -> str:
        """Return the SHA-256 of the weights now in memory, the pinned trunk's aside."""
        return digest(self.own_state())

    def save_pretrained(self, folder: str | Path) -> None:
        """Write a folder from which `handzoo.load` restores this model exactly."""
        Checkpoint(self.name, asdict(self.config), self.own_state()).write(Path(folder, FILE_NAME))
        if not (card := Path(folder, "README.md")).exists():
            card.write_text(CARD.format(name=self.name), encoding="utf-8")

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the model, creating the repository if need be. Returns the commit's hash."""
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            return push(Path(folder), repo_id, private=private, token=token)


class FrameModel(ZooModel):
    """Encodes each picture once, as a frame, from which it both predicts and learns."""

    @abstractmethod
    def encode(self, images: Images) -> list[Frame]: ...

    @abstractmethod
    def analyse(self, frames: list[Frame]) -> list[Scene]: ...

    @abstractmethod
    def frame_loss(self, frames: list[Frame], targets: list[Scene]) -> dict[str, Tensor]: ...

    def forward(self, images: Images, **options: Any) -> list[Scene]:
        if not (pixels := to_pixel_list(images)):
            return []
        scenes = self.analyse(self.encode(pixels), **options)
        return [replace(scene, image=image) for scene, image in zip(scenes, pixels, strict=True)]

    def loss(self, images: Images, targets: Sequence[Scene]) -> dict[str, Tensor]:
        if len(images) != len(targets):
            raise ValueError(f"got {len(images)} images and {len(targets)} targets")
        frames = self.encode(images)
        fitted = [
            target.resized(frame.width, frame.height).to(self.device)
            for frame, target in zip(frames, targets, strict=True)
        ]
        return self.frame_loss(frames, fitted)


class TrunkModel(FrameModel):
    """Trained heads on the shared trunk."""

    def __init__(self, config: Any = None) -> None:
        super().__init__(config)
        self.trunk = pretrained_trunk()

    def encode(self, images: Images) -> list[Frame]:
        return encode(self.trunk, to_pixel_list(images), self.config.side)
