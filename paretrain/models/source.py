"""Find a model's files, quickly and without importing torch."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from paretrain.core import UserError

MODES_FILE = "paretrain.json"
"""Beside an exported model: how its modes are written."""


@dataclass(frozen=True)
class Source:
    name: str
    """An absolute folder or a hub id."""
    revision: str | None = None

    def identity(self) -> object:
        """Changes when the weights do: the hub's commit, or each weight file's size and last bytes."""
        if self.revision is not None:
            return self.revision
        return [(path.name, path.stat().st_size, _tail(path)) for path in _weight_files(Path(self.name))]

    def file(self, name: str) -> Path | None:
        if self.revision is None:
            path = Path(self.name, name)
            return path if path.exists() else None
        from transformers.utils.hub import cached_file

        found = cached_file(self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False)
        return Path(found) if found else None


def _weight_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**18))
        return file.read()


def locate(model: str, revision: str | None = None) -> Source:
    """A hub id stands for its newest commit, unless `revision` names another."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").exists():
            raise UserError(f"model: {model} has no config.json; name a Hugging Face model folder or a finished run")
        if not _weight_files(folder):
            raise UserError(f"model: {model} has no weights; it needs model.safetensors or its shards")
        for path in folder.glob("*.safetensors"):
            try:
                safe_open(path, "numpy")
            except (SafetensorError, OSError) as error:
                raise UserError(f"model: {path} is damaged ({error}); copy or download it again") from error
        return Source(str(folder.resolve()))
    if folder.exists() or model.startswith((".", "/", "~")) or model.count("/") > 1:
        raise UserError(f"model: there is no folder {model}; name a model folder, a finished run or a hub id")

    from httpx import HTTPError
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        if not try_to_load_from_cache(model, "config.json", revision=revision):
            # Without a connection this fails at once. The download would try again for half a minute.
            get_hf_file_metadata(hf_hub_url(model, "config.json", revision=revision))
        return Source(model, Path(hf_hub_download(model, "config.json", revision=revision)).parent.name)
    except (OSError, HFValidationError, HTTPError) as error:
        raise UserError(
            f"model: {model} is not a folder, and the Hugging Face hub did not serve it ({type(error).__name__}); "
            "check the name and the connection, and log in if the model is gated"
        ) from error
