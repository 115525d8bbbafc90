"""The model folder: model.json, a vocabulary per language and a safetensors file per module.

A file's name holds its hash and model.json is written last, so a model is replaced in one atomic step.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from m2scale import storage
from m2scale.config import schema
from m2scale.config.presets import UNRECORDED_METHOD
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import UserError, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import ModuleKey
from m2scale.storage.stored_file import StoredFile

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
INDEX = "model.json"


def write_tensors(folder: str, stem: str, tensors: Mapping[str, "Tensor"], vocabulary_digest: str = "") -> StoredFile:
    from safetensors.torch import save  # a driver reads indexes alone, and need not load PyTorch

    content = save(dict(tensors), metadata={"vocabulary": vocabulary_digest})
    return StoredFile.write(folder, stem, ".safetensors", content)


def read_tensors(folder: str, file: StoredFile) -> dict[str, "Tensor"]:
    from safetensors.torch import load

    return load(file.read(folder))


class ModelIndex(BaseModel):
    format: int = FORMAT
    method: str = UNRECORDED_METHOD  # it gives the defaults for training on
    shape: schema.Model
    coverage: Coverage
    max_tokens: int  # the longest sentence that training could hold
    step: int
    average: int = 1  # the weights are the mean of up to this many checkpoints, ending at `step`
    vocabularies: dict[str, StoredFile]
    modules: dict[str, StoredFile]

    def publish(self, folder: str) -> None:
        """Make these files the model, and delete those of the one before."""
        storage.write_bytes(storage.join(folder, INDEX), self.model_dump_json(indent=1).encode())
        current = {file.name for file in (*self.vocabularies.values(), *self.modules.values())}
        for part in ("vocab", "modules"):
            for name in storage.names_in(storage.join(folder, part)):
                if f"{part}/{name}" not in current:
                    storage.remove(storage.join(folder, part, name))


class ModelFolder:
    """Reads only the files that are asked for."""

    def __init__(self, location: str) -> None:
        self.location = _find_folder(location)
        try:
            self.index = ModelIndex.model_validate(storage.read_versioned(storage.join(self.location, INDEX), FORMAT))
        except ValidationError as error:
            raise UserError(f"{self.location}/{INDEX} is damaged: {error.errors()[0]}") from None

    @property
    def digest(self) -> str:
        """A hash of all the weights and vocabularies."""
        return storage.digest(self.index.model_dump_json(include={"vocabularies", "modules"}).encode())

    @property
    def languages(self) -> list[str]:
        return sorted(self.index.vocabularies)

    def require_language(self, language: str) -> None:
        if language not in self.index.vocabularies:
            raise UserError(f"The model has no language '{language}'. {suggestion(language, self.languages)}")

    def vocabulary(self, language: str) -> Vocabulary:
        self.require_language(language)
        return Vocabulary(self.index.vocabularies[language].read(self.location))

    def weights(self, key: ModuleKey) -> dict[str, "Tensor"]:
        return read_tensors(self.location, self.index.modules[str(key)])


def _find_folder(location: str) -> str:
    """A model is named by its folder, by its run's folder, or by an MLflow URI."""
    if storage.is_mlflow_uri(location):
        from m2scale.tracking.models import download_model  # slow to import, and seldom needed

        return download_model(location)
    location = storage.absolute(location)
    for folder in (location, storage.join(location, "model")):
        if storage.exists(storage.join(folder, INDEX)):
            return folder
    raise UserError(f"{location} is not a model: it has no {INDEX}. A training writes its model to RUN_DIR/model.")
