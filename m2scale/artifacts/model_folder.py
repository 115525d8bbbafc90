"""The model folder: model.json, a vocabulary per language and a safetensors file per module.

A file's name holds its hash and model.json is written last, so a model is replaced in one atomic step.
"""

import copy
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, ValidationError

from m2scale import storage
from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.config.presets import UNRECORDED_METHOD
from m2scale.data.vocabulary import Vocabulary
from m2scale.data.word_list import has_unfiltered_list, without_word_list
from m2scale.errors import DamagedFileError, UserError, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.keys import ModuleKey, decoding_modules, key_of
from m2scale.model.specs import spec_for
from m2scale.pack_kind import find_kind
from m2scale.storage.stored_file import StoredFile, remove_stored

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 3
INDEX = "model.json"

_shared_vocabulary = lru_cache(maxsize=2)(Vocabulary)  # an imported model has one for up to 200 languages


def write_tensors(folder: str, stem: str, tensors: Mapping[str, "Tensor"], vocabulary_digest: str = "") -> StoredFile:
    from safetensors.torch import save  # a driver reads indexes alone, and need not load PyTorch

    content = save(dict(tensors), metadata={"vocabulary": vocabulary_digest})
    return StoredFile.write(folder, stem, ".safetensors", content)


def write_vocabulary(folder: str, language: str, model: bytes) -> StoredFile:
    return StoredFile.write(folder, f"vocab/{language}", ".model", model)


def read_tensors(folder: str, file: StoredFile) -> dict[str, "Tensor"]:
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(file.read(folder))
    except SafetensorError as error:
        raise DamagedFileError(f"{storage.join(folder, file.name)} does not hold tensors: {error}.") from None


class StoredPack(BaseModel):
    """A pack's entry in model.json. Its vocabularies are the model's, with more pieces for a domain."""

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

    def publish(self, folder: str) -> None:
        """Make these files the model, and delete those of the one before."""
        before = []
        if storage.exists(storage.join(folder, INDEX)):
            with suppress(DamagedFileError):
                before = ModelFolder(folder).index.files
        current = self.model_copy(update={"format": FORMAT})  # it may have been read as an earlier one
        storage.write_bytes(storage.join(folder, INDEX), current.model_dump_json(indent=1).encode())
        for part in ("vocab", "modules"):
            remove_stored(folder, part, before, keep=self.files)


class ModelFolder:
    """A stored model. Its files are read only when they are asked for."""

    def __init__(self, location: str, tracking_uri: str | None = None) -> None:
        self.location, self.domain = _find_folder(location, tracking_uri), ""
        try:
            self.index = ModelIndex.model_validate(storage.read_versioned(storage.join(self.location, INDEX), FORMAT))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise DamagedFileError(f"{self.location}/{INDEX} is damaged, at {key:.100}: {problem['msg']}.") from None

    @classmethod
    def unpublished(cls, location: str, index: ModelIndex) -> "ModelFolder":
        """A folder that holds the index's files, but not yet the index."""
        folder = cls.__new__(cls)
        folder.location, folder.domain, folder.index = location, "", index
        return folder

    @property
    def digest(self) -> str:
        """A hash of all the weights and vocabularies."""
        parts = {"vocabularies", "modules"} | ({"packs"} if self.index.packs else set())
        return storage.digest(self.index.model_dump_json(include=parts).encode())

    @property
    def model_config(self) -> schema.Model:
        return self.index.shape

    def pack_names(self, **traits: str | None) -> list[str]:
        """The packs whose kind has these traits, as in role="decoder". A kind that is not installed has none."""
        kinds = {name: find_kind(pack.settings.kind) for name, pack in sorted(self.index.packs.items())}
        return [name for name, kind in kinds.items() if kind and traits.items() <= vars(kind).items()]

    @property
    def domains(self) -> list[str]:
        named = {*self.pack_names(role="domain"), *self.model_config.domain_tags}
        return sorted(named - {*self.decoders, *self.sources})

    @property
    def sources(self) -> list[str]:
        """The languages that can only be translated from."""
        return self.pack_names(role="source")

    @property
    def spoken(self) -> list[str]:
        """The sources whose input is recordings."""
        return self.pack_names(medium="speech")

    @property
    def coverage(self) -> Coverage:
        """The model's coverage, plus the directions that its source packs were trained on."""
        more = [pair for pack in self.index.packs.values() for pair in pack.directions]
        return replace(self.index.coverage, directions=self.index.coverage.directions + more)

    @property
    def decoders(self) -> list[str]:
        return self.pack_names(role="decoder")

    def view(self, domain: str | None = None, decoder: str | None = None) -> "ModelFolder":
        """The model as it is with that domain's pack or tag, and with that decoder."""
        for name, kind, known in ((domain, "domain", self.domains), (decoder, "decoder", self.decoders)):
            if name and name not in known:
                hint = suggestion(name, known) if known else "It has none; extend adds one."
                raise UserError(f"The model has no {kind} '{name:.40}'. {hint}")
        if decoder and domain in self.index.packs:
            raise UserError(f"The decoder {decoder} was trained without the domain {domain}. Choose one of the two.")
        view = self.with_pack(decoder or domain)
        view.domain = domain or ""
        return view

    def with_pack(self, name: str | None) -> "ModelFolder":
        view, index = copy.copy(self), self.index
        if pack := index.packs.get(name or ""):
            if pack.settings.traits.role == "domain":
                update = {key: getattr(pack, key) for key in ("max_tokens", "stand_ins", "vocabularies")}
                update["routes"] = {name: r for name, r in index.routes.items() if r.hub in pack.vocabularies}
            else:  # it reads whatever the model's encoders do, and the routes were not measured for its decoder
                update = {"stand_ins": pack.stand_ins and index.stand_ins, "routes": {}}
            model_config = index.shape.model_copy(update={"pack": pack.settings})
            update |= {"shape": model_config, "modules": index.modules | pack.modules}
            view.index = index.model_copy(update=update)
        return view

    def default_pivot(self, source: str, target: str) -> str | None:
        """The language that `via="auto"` translates through, or None to translate directly."""
        route = self.index.routes.get(str(Direction(source, target)))
        return route.via if route else None

    def tag(self, vocabulary: Vocabulary) -> list[int]:
        """The domain tag's tokens, which go before each source; none if this view has no tagged domain."""
        tags = self.model_config.domain_tags
        return vocabulary.domain_tag(tags.index(self.domain)) if self.domain in tags else []

    @property
    def languages(self) -> list[str]:
        return sorted(self.index.vocabularies)

    def require_language(self, language: str) -> None:
        if language in self.sources:
            raise UserError(
                f"{language} has no text of its own. Only translate, evaluate and serve take it, as a source."
            )
        if language not in self.index.vocabularies:
            pack, known = self.model_config.pack, self.languages + self.sources
            whose = f"The {pack.title}" if pack and pack.traits.role == "domain" else "The model"
            raise UserError(f"{whose} has no language '{language}'. {suggestion(language, known)}")

    def can_encode(self, language: str) -> bool:
        imported, known = self.model_config.imported, language in (*self.index.vocabularies, *self.sources)
        return known and (not imported or imported.languages[language].is_source)

    def require_source(self, language: str) -> None:
        if language not in self.sources:
            self.require_language(language)
        if not self.can_encode(language):
            raise UserError(f"The model translates only into {language}, and not from it.")

    def can_generate(self, language: str) -> bool:
        imported = self.model_config.imported
        if imported and language in imported.languages and not imported.languages[language].is_target:
            return False
        overlays = [key for key in decoding_modules(language, self.model_config) if key.pack]
        return language in self.index.vocabularies and all(str(key) in self.index.modules for key in overlays)

    def require_target(self, language: str) -> None:
        self.require_language(language)
        if self.model_config.imported and not self.can_generate(language):
            raise UserError(f"The model translates only from {language}, and not into it.")
        if (pack := self.model_config.pack) and not self.can_generate(language):
            known = ", ".join(filter(self.can_generate, self.languages))
            raise UserError(f"The {pack.title} was not trained to write {language}. It writes {known}.")

    def has_direction(self, pair: Direction) -> bool:
        return self.can_encode(pair.source) and self.can_generate(pair.target) and not self.lacks_modules(pair)

    def lacks_modules(self, pair: Direction) -> bool:
        """Whether it has both languages, but never trained the source's encoder or the target's decoder."""
        keys = key_of("encoder", pair.source, self.model_config), key_of("decoder", pair.target, self.model_config)
        return set(pair) <= set(self.languages) and not set(map(str, keys)) <= set(self.index.modules)

    def require_direction(self, pair: Direction) -> None:
        self.require_source(pair.source)
        self.require_target(pair.target)

    def vocabulary(self, language: str) -> Vocabulary:
        self.require_language(language)
        file = self.index.vocabularies[language]
        try:
            return (_shared_vocabulary if self.model_config.imported else Vocabulary)(file.read(self.location))
        except ValueError as error:
            raise DamagedFileError(f"{storage.join(self.location, file.name)} is {error}.") from None

    def unfiltered_word_lists(self) -> list[str]:
        """The languages whose word list, or that of a pack, can reveal training sentences."""
        files = [item for part in self.index.parts for item in part.vocabularies.items()]
        return sorted({code for code, file in files if has_unfiltered_list(file.read(self.location))})

    def module_file(self, key: ModuleKey) -> StoredFile:
        if str(key) not in self.index.modules:
            raise UserError(
                f"{self.location}/{INDEX} has no module {key}: it was never trained, or the file is damaged."
            )
        return self.index.modules[str(key)]

    def weights(self, key: ModuleKey) -> dict[str, "Tensor"]:
        """A module's weights. Their count is checked against the index, so the module is safe to allocate."""
        weights = read_tensors(self.location, self.module_file(key))
        sizes = self.vocabulary_sizes(key)
        if sum(tensor.numel() for tensor in weights.values()) != spec_for(key, self.model_config, sizes).parameters:
            raise self.shape_mismatch(key)
        return weights

    def vocabulary_sizes(self, key: ModuleKey) -> dict[str, int]:
        owners = [code for code in key.languages(self.model_config) if code in self.index.vocabularies]
        return {code: len(self.vocabulary(code)) for code in owners[:1]}

    def shape_mismatch(self, key: ModuleKey) -> DamagedFileError:
        return DamagedFileError(
            f"{self.location}/{self.module_file(key).name} does not have the shape that {INDEX} gives."
        )

    def verify(self) -> None:
        for file in self.index.files:
            file.read(self.location)

    def copy_to(self, folder: str, drop_word_lists: Collection[str] = ()) -> None:
        """Copy the model, without the word lists of the languages in `drop_word_lists`."""
        index = self.index.model_copy(deep=True)
        for part in index.parts:
            for code, file in part.vocabularies.items():
                part.vocabularies[code] = self.copy_vocabulary(code, file, folder, code in drop_word_lists)
            for file in part.modules.values():
                storage.write_bytes(storage.join(folder, file.name), file.read(self.location))
        index.publish(folder)

    def copy_vocabulary(self, language: str, file: StoredFile, folder: str, drop_word_list: bool) -> StoredFile:
        content = file.read(self.location)
        if self.model_config.imported:  # its languages share the file, which has no word list
            if not storage.exists(location := storage.join(folder, file.name)):
                storage.write_bytes(location, content)
            return file
        return write_vocabulary(folder, language, without_word_list(content) if drop_word_list else content)


def holds_step(folder: str, step: int | None, average: int = 1) -> bool:
    if not storage.exists(storage.join(folder, INDEX)):
        return False
    index = ModelFolder(folder).index
    return (index.step, index.average) == (step, average)


def _find_folder(location: str, tracking_uri: str | None) -> str:
    """The folder of a model that is named by its own folder, by its run's folder, or by an MLflow URI."""
    if location.startswith(storage.HUGGING_FACE):
        raise UserError(
            f"{location} is a teacher, which only backtranslate, evaluate, score and distil.teachers take. "
            "For other uses, make a model folder of it with m2scale import."
        )
    if storage.is_mlflow_uri(location):
        from m2scale.tracking.models import download_model  # slow to import, and seldom needed

        return download_model(location, tracking_uri)
    location = storage.absolute(location)
    for folder in (location, storage.join(location, "model")):
        if storage.exists(storage.join(folder, INDEX)):
            return folder
    raise UserError(f"{location} is not a model: it has no {INDEX}. A training writes its model to RUN_DIR/model.")
