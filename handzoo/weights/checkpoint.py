"""One safetensors file that also holds its model's name, configuration and checksum."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from handzoo.atomic import replacing

FORMAT_VERSION = 1
FILE_NAME = "model.safetensors"


class WeightsError(OSError):
    """Weights are missing, damaged, or do not fit the model."""


def digest(tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors' names, types, shapes and values."""
    sha = hashlib.sha256()
    for key, tensor in sorted(tensors.items()):
        sha.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        sha.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return sha.hexdigest()


def file_sha256(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha.update(block)
    return sha.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: dict[str, Any]
    tensors: dict[str, Tensor]

    def write(self, path: Path) -> None:
        # safetensors refuses tensors that share memory or are not contiguous.
        tensors = {
            key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for key, tensor in self.tensors.items()
        }
        header = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "config": self.config,
            "sha256": self._checksum(),
        }
        with replacing(path) as partial:
            partial.write_bytes(save(tensors, {"handzoo": json.dumps(header)}))

    @staticmethod
    def read(path: Path) -> Checkpoint:
        if not path.is_file():
            raise WeightsError(f"there is no weights file {path}")
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})["handzoo"])
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if header["format_version"] != FORMAT_VERSION:
                raise WeightsError(
                    f"{path} has format version {header['format_version']}, and this handzoo "
                    f"reads version {FORMAT_VERSION}; upgrade handzoo"
                )
            checkpoint = Checkpoint(header["name"], header["config"], tensors)
            checksum = header["sha256"]
        except (SafetensorError, json.JSONDecodeError) as error:
            raise WeightsError(f"{path} is corrupt or not a safetensors file ({error})") from None
        except KeyError as key:
            raise WeightsError(
                f"{path} was not saved by handzoo: its metadata lacks the key {key}"
            ) from None
        if checkpoint._checksum() != checksum:
            raise WeightsError(
                f"{path} is corrupt: its keys or values do not match its checksum; get it again"
            )
        return checkpoint

    def _checksum(self) -> str:
        content = json.dumps([self.name, self.config, digest(self.tensors)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()
