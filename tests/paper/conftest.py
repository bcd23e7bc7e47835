import json
import runpy
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

import handzoo
from handzoo.cli import app


@pytest.fixture(scope="session")
def command():
    """Run the program in this process; return what it printed."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def authors(shared, command, tmp_path_factory):
    """The authors' outputs for "contacthands" or "doh", and their synthetic weights imported."""
    parity = shared / "parity"
    synth = SimpleNamespace(**runpy.run_path(str(parity / "synth.py")))

    @cache
    def imported(name):
        golden = json.loads((parity / f"{name}_model.json").read_text())
        keys = synth.load_keys(parity / golden["keys"])
        arrays = synth.state_dict(keys, golden["seed"], golden["overrides"])
        state = {key: torch.from_numpy(array) for key, array in arrays.items()}
        folder = tmp_path_factory.mktemp(name)
        # The released files predate PyTorch's zip format.
        checkpoint = {"model": state, "epoch": 8, "optimizer": {"state": {}, "param_groups": []}}
        torch.save(checkpoint, folder / "authors.pth", _use_new_zipfile_serialization=False)
        printed = command("import", folder / "authors.pth", "-o", folder / "model")
        model = handzoo.load(folder / "model")
        for file in (folder / "authors.pth", folder / "model" / "model.safetensors"):
            file.unlink()

        def picture(case):
            spec = case["image"]
            rgb = synth.image(spec["name"], spec["height"], spec["width"], golden["seed"])
            return torch.from_numpy(rgb).permute(2, 0, 1)

        return SimpleNamespace(
            model=model,
            config=model.config,
            cases=golden["cases"],
            keys=keys,
            picture=picture,
            printed=printed,
            synth=synth,
        )

    return imported
