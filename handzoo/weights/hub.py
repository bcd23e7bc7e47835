"""Files on the Hugging Face Hub."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from handzoo.weights.checkpoint import FILE_NAME, WeightsError, file_sha256


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str | None = None
    """With a full commit hash, a cached file is used without any network request."""
    sha256: str | None = None
    name: str = FILE_NAME

    def cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.repo, self.name, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def fetch(self) -> Path:
        """Return the verified file, downloading it unless it is cached."""
        from huggingface_hub import errors, hf_hub_download

        try:
            path = Path(hf_hub_download(self.repo, self.name, revision=self.revision))
        except errors.LocalEntryNotFoundError as error:
            raise WeightsError(
                f"{self.repo}/{self.name} is not in the Hugging Face cache, and the Hub is "
                "offline or out of reach. Connect once, or copy another machine's cache to HF_HOME."
            ) from error
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            raise WeightsError(f"cannot download {self.repo}/{self.name}: {error}") from error
        if self.sha256 and file_sha256(path) != self.sha256:
            raise WeightsError(
                f"the cached {self.repo}/{self.name} is corrupt: its checksum is wrong. "
                f"Delete {path.resolve()} to download it again."
            )
        return path


def push(
    folder: Path, repo: str, *, private: bool, token: str | None, keep_card: bool = True
) -> str:
    """Upload a saved model, by default keeping the repository's own card. Returns the commit."""
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    repo = api.create_repo(repo, private=private, exist_ok=True).repo_id
    kept = ["README.md"] if keep_card and api.file_exists(repo, "README.md") else None
    return api.upload_folder(repo_id=repo, folder_path=folder, ignore_patterns=kept).oid
