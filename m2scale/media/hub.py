"""Loads the parts of a Hugging Face model, named hf:NAME on the hub or hf:FOLDER on disk."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from m2scale import storage
from m2scale.errors import UserError, brief, listing, require_extra

_COMMIT = re.compile("[0-9a-f]{40}")
# Weights, configs and tokenizers. A model card or a trainer's log may change without changing the model.
_MODEL_SUFFIXES = (".bin", ".codes", ".json", ".model", ".safetensors", ".spm", ".txt")


def import_transformers(name: str, extra: str) -> Any:
    """Imports the library with its logs and telemetry off. `extra` is the one that installs it for the model `name`."""
    require_extra(extra, name, "transformers")
    # Otherwise, loading a .bin checkpoint asks an outside service to open a pull request on its repository.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    import huggingface_hub.constants
    import transformers

    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:  # the variable is read at import, which may have happened already
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@dataclass(frozen=True)
class Snapshot:
    """One version of a model. Call `import_transformers` first. No code that comes with the model runs."""

    name: str
    commit: str | None = None  # None for a folder

    @classmethod
    def resolve(cls, name: str, revision: str | None = None) -> Self:
        """Pins a hub model to the commit of `revision`, by default its newest, so that all parts come from it."""
        from transformers.utils import cached_file

        if cls(name).is_folder:
            return cls(name)
        if revision and _COMMIT.fullmatch(revision):
            return cls(name, revision)
        try:
            return cls(name, Path(cached_file(cls(name).path, "config.json", revision=revision)).parent.name)
        except Exception as error:
            raise _cannot_load(name, error) from None

    @property
    def path(self) -> str:
        return self.name.removeprefix(storage.HUGGING_FACE)

    @property
    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def revision(self) -> str:
        """The hub's commit, or a digest of the folder's weights, configs and tokenizer."""
        if self.commit:
            return self.commit
        files = [file for file in self.files() if file.suffix in _MODEL_SUFFIXES and not file.name.startswith(".")]
        return storage.digest(" ".join(f"{file.name} {file_digest(file)}" for file in files).encode())

    def files(self) -> list[Path]:
        """The files at the top of a folder, sorted by name."""
        return sorted(file for file in Path(self.path).iterdir() if file.is_file())

    def load(self, auto_class: Any, **options: Any) -> Any:
        try:
            return auto_class.from_pretrained(self.path, revision=self.commit, trust_remote_code=False, **options)
        except Exception as error:  # the hub, each tokenizer and each format of weights raise their own
            raise _cannot_load(self.name, error) from None

    def load_weights(self, auto_class: Any, dtype: Any, unused: re.Pattern[str] | None = None) -> Any:
        """Refuses missing weights, which transformers would fill at random, unless their names match `unused`."""
        network, report = self.load(auto_class, dtype=dtype, output_loading_info=True)
        if missing := sorted(key for key in report["missing_keys"] if not (unused and unused.search(key))):
            others = sorted(report["unexpected_keys"])
            hint = f" It has other names instead, such as {others[0]:.100}." if others else ""
            raise UserError(f"{self.name} lacks the weights {listing(missing, 2)}.{hint} Save or download it again.")
        return network.eval()

    def load_tokenizer(self) -> Any:
        """Refuses a model without vocabulary files, for which transformers would build an empty tokenizer."""
        from transformers import AutoTokenizer

        tokenizer = self.load(AutoTokenizer)
        if len(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids)) <= 1:
            raise UserError(f"{self.name} has no vocabulary. Save its tokenizer beside its weights.")
        return tokenizer


def file_digest(file: Path) -> str:
    """Reads the file only if it has changed since this process last hashed it."""
    return _stamped_digest(str(file), storage.stamp(str(file)))


@lru_cache(maxsize=256)
def _stamped_digest(path: str, stamp: str | None) -> str:
    return storage.file_digest(path)


def _cannot_load(name: str, error: Exception) -> UserError:
    return UserError(f"Cannot load {name}, as a folder or from the hub: {brief(error)}")
