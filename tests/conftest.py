import os
from pathlib import Path

import pytest

from handzoo.ops.native import builder

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of data and parity fixtures beside the checkout, which CI always has."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the data folder {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def require():
    """Skips a test whose tool is missing, except in strict CI, where that is a failure."""

    def check(present, tool):
        if not present:
            in_strict_ci = builder.is_strict() and os.environ.get("CI") == "true"
            (pytest.fail if in_strict_ci else pytest.skip)(f"needs {tool}")

    return check
