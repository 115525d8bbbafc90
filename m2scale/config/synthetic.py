"""The sections for data that a model generates: `backtranslate`, `complete_pairs` and `distil`."""

from typing import Annotated, Literal

from pydantic import Field

from m2scale.config.values import (
    Count,
    DirectionName,
    Language,
    Languages,
    Location,
    Name,
    Positive,
    Section,
    Seed,
)

MAX_BEAM = 64
STARTING_MODEL = "self"  # as a teacher, it is the model that the run starts from
_NUCLEUS_CANDIDATES = 256


class Generation(Section):
    method: Literal["beam", "greedy", "top-k", "nucleus", "noised-beam"] = "beam"
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM)] = 4
    top_k: Annotated[int, Field(ge=1, le=1000)] = 10
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    via: Language | None = None
    decoder: Name | None = None
    seed: Seed = 1

    @property
    def hypotheses(self) -> int:
        return self.beam if self.method.endswith("beam") else 1

    @property
    def sampling(self) -> tuple[int, float] | None:
        """The top-k and top-p of a sampling method, or None for a search."""
        return {"top-k": (self.top_k, 1.0), "nucleus": (_NUCLEUS_CANDIDATES, self.top_p)}.get(self.method)


class Filters(Section):
    min_score: Annotated[float, Field(le=0)] | None = None
    min_round_trip: Annotated[float, Field(ge=0, le=100)] | None = None
    max_ratio: Annotated[float, Field(gt=1)] = 3.0


class SyntheticData(Section):
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    generation: Generation = Generation()
    filters: Filters = Filters()


class Backtranslate(SyntheticData):
    rounds: Annotated[int, Field(ge=0, le=100)] = 0
    directions: list[DirectionName] = []
    forward: bool = False
    teacher: Location | None = None


class CompletePairs(Section):
    rounds: Annotated[int, Field(ge=0, le=100)] = 0
    steps: Count | None = None
    learning_rate: Positive | None = None
    partners: Languages = []
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM)] = 3
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    filters: Filters = Filters()


class Distil(SyntheticData):
    teachers: dict[DirectionName, Location] = {}
    folder: Location | None = None
