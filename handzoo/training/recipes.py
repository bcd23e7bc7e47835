"""The table of training recipes, and what running any of them involves."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from handzoo import zoo
from handzoo.atomic import replacing
from handzoo.data.frames import extract_frames
from handzoo.models.base import ZooModel
from handzoo.scene import Scene
from handzoo.training import processes
from handzoo.training.loop import Run
from handzoo.weights import FILE_NAME

RUN_FORMAT = 1


@dataclass(frozen=True)
class Recipe:
    """Functions are named as `module:function`, and imported when the recipe runs."""

    model: str
    """The zoo name of what it trains."""
    train: str
    """Takes the model, what `read` returned, and the Run."""
    stages: tuple[str, ...]
    read: str = "handzoo.data.photos:read_labelled_photos"
    """Takes the data's path."""
    prepare: str | None = None
    """Takes a model that starts from no other, and what `read` returned."""
    continued_rate: float = 0.1
    """The default for `Run.rate` when starting from another model."""


RECIPES = {
    "facetouch": Recipe(
        "facetouch",
        "handzoo.training.touch_recipe:train",
        (),
        read="handzoo.data.touch_folders:read_touch_photos",
        prepare="handzoo.training.touch_recipe:prepare",
    ),
    "siamese_tracker": Recipe(
        "siamese_tracker",
        "handzoo.training.tracker_recipe:train",
        ("motion",),
        read="handzoo.data.tracking:read_tracking_examples",
    ),
    "contact_rcnn": Recipe(
        "contact_rcnn",
        "handzoo.training.contact_recipe:train",
        ("dense", "hand", "context", "mask"),
    ),
    "contact_rcnn_lite": Recipe(
        "contact_rcnn_lite",
        "handzoo.training.lite_recipe:train",
        ("scout", "hand", "dense", "polish"),
        prepare="handzoo.training.lite_recipe:start_from_imagenet",
    ),
    "intertracker": Recipe(
        "intertracker", "handzoo.training.interaction_recipe:train", ("branches", "links")
    ),
    "contact_rcnn_r101": Recipe(
        "contact_rcnn_r101",
        "handzoo.training.paper_recipes:train_contact",
        ("detector",),
        prepare="handzoo.training.paper_recipes:start_from_imagenet",
    ),
    **{
        name: Recipe(
            name,
            "handzoo.training.paper_recipes:train_detector",
            ("detector",),
            prepare="handzoo.training.paper_recipes:start_from_imagenet",
        )
        for name in ("doh_detector", "intertracker_r101")
    },
    "intertracker_r101_motion": Recipe(
        "intertracker_r101",
        "handzoo.training.paper_recipes:train_motion",
        ("motion",),
        read="handzoo.data.tracking:read_clips",
        prepare="handzoo.training.paper_recipes:refuse_new_model",
        continued_rate=1.0,
    ),
}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise ValueError(f"there is no recipe {name}; there are {', '.join(RECIPES)}")
    return RECIPES[name]


def train(name: str, data: Path, run: Run, start: str | None = None, **config: Any) -> ZooModel:
    """Run a recipe from random heads, or from the model `start`, and save it in `run.folder`.

    Running it again continues where it stopped. A run of only some stages saves checkpoints only.
    """
    recipe = find_recipe(name)
    if unknown := set(run.stages) - set(recipe.stages):
        raise ValueError(f"{name} has no stage {min(unknown)}; it has {', '.join(recipe.stages)}")
    examples = resolve_name(recipe.read)(data)
    run.reseed("initial weights")
    model = _initial_model(recipe, start, config).to(run.device)
    if start is None and recipe.prepare:
        resolve_name(recipe.prepare)(model, examples)
    settings = {
        "format": RUN_FORMAT,
        "recipe": name,
        "data": _fingerprint(examples),
        "from": None if start is None else model.weights_hash(),
        "config": config,
        "seed": run.seed,
        "length": run.length,
        "rate": run.rate,
        "accumulate": None if run.accumulate == 1 else run.accumulate,
    }
    if processes.rank() == 0:
        _claim(run.folder, settings)
    extract_frames(examples, run.cache / "frames")
    if trunk := getattr(model, "trunk", None):
        trunk.to(run.dtype)
    resolve_name(recipe.train)(model, examples, run)
    if not run.stages and processes.rank() == 0:
        model.save_pretrained(run.folder)
    return model


def _initial_model(recipe: Recipe, start: str | None, config: dict[str, Any]) -> ZooModel:
    if start is not None:
        model = zoo.load(start, **config)
        if model.name != recipe.model:
            raise ValueError(f"{start} is a {model.name}, and this recipe trains {recipe.model}")
        return model
    model = zoo.load(recipe.model, weights=None, **config)
    own = model.own_state()
    model.load_own_state(own | zoo.included_weights(recipe.model, own))
    return model


def _fingerprint(examples: Sequence[object]) -> str:
    texts = (json.dumps(e.to_dict()) if isinstance(e, Scene) else repr(e) for e in examples)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse a folder whose checkpoints or model belong to some other run."""
    path = folder / "training.json"
    settings = json.loads(json.dumps(settings))
    if path.exists():
        earlier = json.loads(path.read_bytes())
        if changed := [key for key, value in settings.items() if earlier.get(key) != value]:
            raise ValueError(
                f"{folder} holds a run with another {' and '.join(changed)}; choose a new folder"
            )
    elif (folder / FILE_NAME).exists():
        raise ValueError(f"{folder} already holds a model; choose a new folder")
    with replacing(path) as partial:
        partial.write_text(json.dumps(settings, indent=1), encoding="utf-8")
