"""The whole config, and the names of all its sections. docs/config.md explains every setting."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from m2scale.config.data import Cleaning, Corpus, Data, Vocab
from m2scale.config.model import MAX_DOMAIN_TAGS, Bridge, Group, Model
from m2scale.config.presets import BIG_TRAINING, METHODS, with_defaults
from m2scale.config.synthetic import Backtranslate, CompletePairs, Distil, Filters, Generation, SyntheticData
from m2scale.config.training import Loss, Noise, Tasks, Train
from m2scale.config.values import (
    Count,
    DirectionName,
    Label,
    Language,
    Location,
    Name,
    Positive,
    Section,
    Seed,
    Size,
)

__all__ = [
    "Addition",
    "Automatic",
    "Backtranslate",
    "Bridge",
    "Cleaning",
    "Cluster",
    "CompletePairs",
    "Config",
    "Corpus",
    "Data",
    "DirectionName",
    "Distil",
    "Filters",
    "Generation",
    "Group",
    "Language",
    "Location",
    "Loss",
    "Method",
    "Model",
    "Name",
    "Noise",
    "Section",
    "Seed",
    "SyntheticData",
    "Tasks",
    "Tracking",
    "Train",
    "Vocab",
    "flatten",
]


class Addition(Section):
    train_bridge: bool = False
    adapter: Size | None = None
    rank: Size = 32
    related: dict[Language, Language] = {}


class Cluster(Section):
    workers: Annotated[int, Field(ge=1, le=16384, strict=True)] = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str | None = None
    cpus_per_worker: Size | None = None
    accelerator_type: str | None = None
    memory_gb: Positive | None = None
    min_workers: Count | None = None
    max_restarts: Annotated[int, Field(ge=0)] = 10
    wait: Annotated[float, Field(ge=0)] = 600.0
    timeout: Positive = 600.0
    deepspeed: Location | None = None

    @model_validator(mode="after")
    def _check_min_workers(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"min_workers ({self.min_workers}) is more than workers ({self.workers})")
        return self


class Tracking(Section):
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1, max_length=250)] = "m2scale"
    name: str | None = None
    log_text: bool = False
    registered: Annotated[Label | None, Field(alias="register")] = None
    tags: dict[Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=250)], str] = {}


Method = Literal["flexible", "fixed", "published", "imported"]


@dataclass(frozen=True)
class Automatic:
    """The dotted keys of a config whose values are m2scale's to choose."""

    left_out: frozenset[str] = frozenset()
    pending: frozenset[str] = frozenset()  # those of them that still have the schema's default
    chosen: frozenset[str] = frozenset()  # those that have been chosen, and not kept from a checkpoint


class Config(Section):
    run_dir: Location
    seed: Seed = 1
    method: Method = "flexible"
    data: Data
    vocab: Vocab = Vocab()
    tasks: Tasks = Tasks()
    model: Model = Model.model_validate({})
    loss: Loss = Loss()
    train: Train = Train()
    complete_pairs: CompletePairs = CompletePairs()
    backtranslate: Backtranslate = Backtranslate()
    distil: Distil = Distil()
    addition: Addition = Addition()
    cluster: Cluster = Cluster()
    tracking: Tracking = Tracking()
    _automatic: Automatic = PrivateAttr(Automatic())

    @property
    def automatic(self) -> Automatic:
        """A copy of the config keeps this. One that is made from its dump has nothing left to choose."""
        return self._automatic

    def with_automatic(self, automatic: Automatic) -> Self:
        copy = self.model_copy()
        copy._automatic = automatic
        return copy

    @model_validator(mode="before")
    @classmethod
    def _fill_from_method(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("model"), dict) and given["model"].get("preset") == "big":
            given = with_defaults(given, BIG_TRAINING)
        return with_defaults(given, METHODS.get(str(given.get("method", "flexible")), {}))

    @property
    def domain_tags(self) -> list[str]:
        """All the domain tags. A tag's position decides its tokens, so a starting model's come first."""
        return list(dict.fromkeys([*self.model.domain_tags, *filter(None, (each.domain for each in self.data.train))]))

    @model_validator(mode="after")
    def _check_packs_and_tags(self) -> Self:
        if len(self.domain_tags) > MAX_DOMAIN_TAGS:
            raise ValueError(f"data.train has over {MAX_DOMAIN_TAGS} domains, the limit")
        if self.model.pack and (self.domain_tags != self.model.domain_tags or self.backtranslate.rounds):
            raise ValueError("model.pack takes neither new 'domain' tags nor backtranslate.rounds")
        self.model.pack_kind.check(self)
        return self

    @model_validator(mode="after")
    def _check_imported_tasks(self) -> Self:
        if not self.model.imported:
            return self
        if not self.train.init_from:
            raise ValueError("model.imported is written by m2scale import. Name the imported model in train.init_from")
        unsupported = {
            "tasks.stand_ins": self.tasks.stand_ins,
            "tasks.split_pieces": self.tasks.split_pieces,
            "tasks.adversarial": self.tasks.adversarial,
            "tasks.tag_synthetic": self.tasks.tag_synthetic,
            "tasks.online": self.tasks.online != "none",
            "tasks.monolingual": self.tasks.monolingual != "none",
            "loss.consistency": self.loss.consistency,
            "loss.stability": self.loss.stability,
            "a corpus's 'domain'": self.domain_tags,
        }
        if used := [key for key, value in unsupported.items() if value]:
            raise ValueError(f"{used[0]} cannot be used with an imported model. Leave it out")
        return self

    def flat(self) -> dict[str, Any]:
        """The settings by dotted key. A list is one value."""
        return flatten(self.model_dump(mode="json", by_alias=True))


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
