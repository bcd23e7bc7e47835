"""torch.hub entry points. Each takes the keyword arguments of `handzoo.load`."""

from pathlib import Path as _Path
from typing import Any as _Any

import handzoo as _handzoo

dependencies = ["torch", "torchvision", "huggingface_hub", "safetensors", "PIL", "numpy"]


def _load(name: str, options: dict[str, _Any]) -> _Any:
    # Python keeps the copy of handzoo that was imported first, whichever torch.hub asks for.
    here = _Path(__file__).parent / "handzoo" / "__init__.py"
    if f'__version__ = "{_handzoo.__version__}"' not in here.read_text(encoding="utf-8"):
        raise ImportError(
            f"handzoo {_handzoo.__version__} is already imported from {_handzoo.__path__[0]}, "
            f"and {here.parent} is another version. Call handzoo.load, or start a new process."
        )
    return _handzoo.load(name, **options)


def contact_rcnn(**options: _Any) -> _Any:
    """Hands, their masks, and four contact states."""
    return _load("contact_rcnn", options)


def contact_rcnn_lite(**options: _Any) -> _Any:
    """Hands, four contact states, faces and their touches, in real time on a CPU."""
    return _load("contact_rcnn_lite", options)


def intertracker(**options: _Any) -> _Any:
    """Hands, their sides and states, the objects that they hold, and identities through video."""
    return _load("intertracker", options)


def siamese_tracker(**options: _Any) -> _Any:
    """Follows any boxes through a video."""
    return _load("siamese_tracker", options)


def contact_rcnn_r101(**options: _Any) -> _Any:
    """ContactHands as published. Needs `weights=`."""
    return _load("contact_rcnn_r101", options)


def intertracker_r101(**options: _Any) -> _Any:
    """InterTracker on its published ResNet. Needs `weights=`."""
    return _load("intertracker_r101", options)


def doh_detector(**options: _Any) -> _Any:
    """The 100DOH hand-object detector. Needs `weights=`."""
    return _load("doh_detector", options)


def facetouch(**options: _Any) -> _Any:
    """Faces and people, whether each touches their face, and drawings that hide faces."""
    return _load("facetouch", options)
