"""Build the sdist and the wheel into dist/, after publishing the weights if --org is given.

Usage: python tools/release.py [--org ORGANISATION]
"""

import argparse
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
# The records to rewrite are this checkout's, whichever handzoo is installed.
sys.path.insert(0, str(ROOT))

from handzoo.weights import FILE_NAME, Checkpoint, HubFile, push  # noqa: E402
from handzoo.weights.checkpoint import file_sha256  # noqa: E402
from handzoo.weights.records import write_record  # noqa: E402
from handzoo.zoo import PRETRAINED, ZOO, included_weights  # noqa: E402


def upload(name: str, packaged: Path, repo: str) -> HubFile:
    """Publish one model with its card, whole, so that its repo id loads like any other."""
    own = Checkpoint.read(packaged)
    with TemporaryDirectory() as folder:
        file = Path(folder, FILE_NAME)
        replace(own, tensors=included_weights(name) | own.tensors).write(file)
        shutil.copy(packaged.with_suffix(".md"), Path(folder, "README.md"))
        commit = push(Path(folder), repo, private=False, token=None, keep_card=False)
        published = HubFile(repo, commit, file_sha256(file))
    published.fetch()
    print(f"{name}: {repo} at {commit}")
    return published


def publish(organisation: str) -> None:
    """The checkout changes only once every upload has come back with the right checksum."""
    packaged = {name: e.weights for name, e in ZOO.items() if isinstance(e.weights, Path)}
    uploads = {
        name: upload(name, file, f"{organisation}/{name}") for name, file in packaged.items()
    }
    for name, published in uploads.items():
        write_record(PRETRAINED, name, published)
        packaged[name].unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--org", help="the Hugging Face organisation or user to publish to")
    organisation = parser.parse_args().org
    if not any(distributions(name="build")):
        sys.exit("error: to build a release, run: pip install build")
    if organisation:
        try:
            publish(organisation)
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")
    # An isolated build would download a second torch.
    sys.exit(subprocess.call([sys.executable, "-m", "build", "--no-isolation", ROOT]))


if __name__ == "__main__":
    main()
