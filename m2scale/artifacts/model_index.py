"""model.json: a model's shape, and the files of its vocabularies, modules and packs."""

from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from m2scale import storage
from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.config.presets import UNRECORDED_METHOD
from m2scale.errors import DamagedFileError
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.storage.stored_file import StoredFile, remove_stored

FORMAT = 3
INDEX = "model.json"


class StoredPack(BaseModel):
    """A pack's entry in model.json. Its vocabularies are the model's, but for a domain's new pieces and a `target`."""

    settings: Pack
    max_tokens: Annotated[int, Field(ge=1, le=8192)]
    stand_ins: bool
    vocabularies: Annotated[dict[schema.Language, StoredFile], Field(min_length=1)]
    modules: dict[str, StoredFile]
    directions: list[Direction] = []  # those that a source's pack had real pairs for


class Route(BaseModel):
    """How a zero-shot direction scored on validation text, directly and through a hub, and which way it takes."""

    via: schema.Language | None  # the hub if that was significantly better, and otherwise None
    hub: schema.Language
    direct_bleu: float
    pivot_bleu: float
    p_value: float | None  # of a paired bootstrap, which is run only where the pivot scored higher
    sentences: int

    def __str__(self) -> str:
        scores = f"BLEU {self.direct_bleu:.1f} directly, {self.pivot_bleu:.1f} through {self.hub}"
        return f"{f'through {self.via}' if self.via else 'direct'} ({scores})"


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
    packs: dict[schema.Name, StoredPack] = {}
    routes: dict[schema.DirectionName, Route] = {}  # a direction that is not here is translated directly

    @property
    def parts(self) -> list["ModelIndex | StoredPack"]:
        return [self, *self.packs.values()]

    @property
    def files(self) -> list[StoredFile]:
        return [file for part in self.parts for file in (*part.vocabularies.values(), *part.modules.values())]

    @classmethod
    def read(cls, folder: str) -> "ModelIndex":
        try:
            return cls.model_validate(storage.read_versioned(storage.join(folder, INDEX), FORMAT))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise DamagedFileError(f"{folder}/{INDEX} is damaged, at {key:.100}: {problem['msg']}.") from None

    def publish(self, folder: str) -> None:
        """Make these files the model, and delete those of the one before."""
        before = []
        if storage.exists(storage.join(folder, INDEX)):
            with suppress(DamagedFileError):
                before = ModelIndex.read(folder).files
        current = self.model_copy(update={"format": FORMAT})  # it may have been read as an earlier one
        storage.write_bytes(storage.join(folder, INDEX), current.model_dump_json(indent=1).encode())
        for part in ("vocab", "modules"):
            remove_stored(folder, part, before, keep=self.files)
