"""The model folder: model.json, a vocabulary per language and a safetensors file per module.

A file's name holds its hash and model.json is written last, so a model is replaced in one atomic step.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, ValidationError

from m2scale import storage
from m2scale.config import schema
from m2scale.config.presets import UNRECORDED_METHOD
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import DamagedFileError, UserError, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import spec_for
from m2scale.storage.stored_file import StoredFile, remove_stored

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
INDEX = "model.json"


def write_tensors(folder: str, stem: str, tensors: Mapping[str, "Tensor"], vocabulary_digest: str = "") -> StoredFile:
    from safetensors.torch import save  # a driver reads indexes alone, and need not load PyTorch

    content = save(dict(tensors), metadata={"vocabulary": vocabulary_digest})
    return StoredFile.write(folder, stem, ".safetensors", content)


def read_tensors(folder: str, file: StoredFile) -> dict[str, "Tensor"]:
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(file.read(folder))
    except SafetensorError as error:
        raise DamagedFileError(f"{storage.join(folder, file.name)} does not hold tensors: {error}.") from None


class ModelIndex(BaseModel):
    format: int = FORMAT
    method: schema.Method = UNRECORDED_METHOD  # it gives the defaults for training on
    shape: schema.Model
    coverage: Coverage
    max_tokens: Annotated[int, Field(ge=1, le=8192)]  # the longest sentence that training could hold
    stand_ins: bool = False  # whether it has learnt to carry them over
    step: int
    average: int = 1  # the weights are the mean of up to this many checkpoints, ending at `step`
    vocabularies: Annotated[dict[schema.Language, StoredFile], Field(min_length=1)]
    modules: dict[str, StoredFile]

    @property
    def files(self) -> list[StoredFile]:
        return [*self.vocabularies.values(), *self.modules.values()]

    def publish(self, folder: str) -> None:
        """Make these files the model, and delete those of the one before."""
        before = []
        if storage.exists(storage.join(folder, INDEX)):
            with suppress(DamagedFileError):
                before = ModelFolder(folder).index.files
        storage.write_bytes(storage.join(folder, INDEX), self.model_dump_json(indent=1).encode())
        for part in ("vocab", "modules"):
            remove_stored(folder, part, before, keep=self.files)


class ModelFolder:
    """Reads only the files that are asked for."""

    def __init__(self, location: str, tracking_uri: str | None = None) -> None:
        self.location = _find_folder(location, tracking_uri)
        try:
            self.index = ModelIndex.model_validate(storage.read_versioned(storage.join(self.location, INDEX), FORMAT))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise DamagedFileError(f"{self.location}/{INDEX} is damaged, at {key:.100}: {problem['msg']}.") from None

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
        file = self.index.vocabularies[language]
        try:
            return Vocabulary(file.read(self.location))
        except ValueError as error:
            raise DamagedFileError(f"{storage.join(self.location, file.name)} is {error}.") from None

    def module_file(self, key: ModuleKey) -> StoredFile:
        if str(key) not in self.index.modules:
            raise UserError(
                f"{self.location}/{INDEX} has no module {key}: it was never trained, or the file is damaged."
            )
        return self.index.modules[str(key)]

    def weights(self, key: ModuleKey) -> dict[str, "Tensor"]:
        """They are as many as the index's shape implies, so a module of that shape is safe to build."""
        weights = read_tensors(self.location, self.module_file(key))
        sizes = self.vocabulary_sizes(key)
        if sum(tensor.numel() for tensor in weights.values()) != spec_for(key, self.index.shape, sizes).parameters():
            raise self.misfit(key)
        return weights

    def vocabulary_sizes(self, key: ModuleKey) -> dict[str, int]:
        owners = [code for code in key.languages(self.index.shape) if code in self.index.vocabularies]
        return {code: len(self.vocabulary(code)) for code in owners[:1]}

    def misfit(self, key: ModuleKey) -> DamagedFileError:
        return DamagedFileError(
            f"{self.location}/{self.module_file(key).name} does not have the shape that {INDEX} gives."
        )

    def verify(self) -> None:
        for file in self.index.files:
            file.read(self.location)

    def copy_to(self, folder: str) -> None:
        for file in self.index.files:
            storage.write_bytes(storage.join(folder, file.name), file.read(self.location))
        self.index.publish(folder)


def holds_step(folder: str, step: int | None, average: int = 1) -> bool:
    if not storage.exists(storage.join(folder, INDEX)):
        return False
    index = ModelFolder(folder).index
    return (index.step, index.average) == (step, average)


def _find_folder(location: str, tracking_uri: str | None) -> str:
    """A model is named by its folder, by its run's folder, or by an MLflow URI."""
    if storage.is_mlflow_uri(location):
        from m2scale.tracking.models import download_model  # slow to import, and seldom needed

        return download_model(location, tracking_uri)
    location = storage.absolute(location)
    for folder in (location, storage.join(location, "model")):
        if storage.exists(storage.join(folder, INDEX)):
            return folder
    raise UserError(f"{location} is not a model: it has no {INDEX}. A training writes its model to RUN_DIR/model.")
