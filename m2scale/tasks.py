"""Modules, and the tasks that run them."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Literal, NamedTuple

from m2scale.config import schema
from m2scale.errors import UserError, suggestion

Pair = tuple[str, str]


class ModuleKey(NamedTuple):
    """Names a module, the unit of placement, freezing, optimizing and saving. Keys sort into one global order."""

    kind: Literal["embedding", "encoder", "decoder", "bridge"]
    language: str = ""

    def __str__(self) -> str:
        return f"{self.kind}.{self.language}" if self.language else self.kind


BRIDGE = ModuleKey("bridge")


def encoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    bridge = [] if model.bridge.kind == "none" else [BRIDGE]
    return [ModuleKey("embedding", language), ModuleKey("encoder", language), *bridge]


def decoding_modules(language: str) -> list[ModuleKey]:
    return [ModuleKey("embedding", language), ModuleKey("decoder", language)]


def all_modules(languages: Iterable[str], model: schema.Model) -> list[ModuleKey]:
    return sorted({key for code in languages for key in encoding_modules(code, model) + decoding_modules(code)})


@dataclass(frozen=True)
class Task:
    """Translation from `source` to `target`, or denoising when the two are the same."""

    source: str
    target: str
    modules: frozenset[ModuleKey]
    trained: frozenset[ModuleKey]
    synthetic: bool = False  # it reads rows that a model wrote

    @property
    def name(self) -> str:
        return f"{self.source}:{self.target}" + (":synthetic" if self.synthetic else "")

    @property
    def denoises(self) -> bool:
        return self.source == self.target

    @property
    def view(self) -> str:
        return (synthetic_view if self.synthetic else view_name)(self.source, self.target)


def view_name(*languages: str) -> str:
    """Names the prepared rows that serve both directions of a pair, or one language's monolingual rows."""
    return ":".join(sorted(set(languages)))


def synthetic_view(source: str, target: str) -> str:
    """Synthetic rows serve one direction only."""
    return f"{source}>{target}"


def languages_of(view: str) -> list[str]:
    return view.replace(">", ":").split(":")


@dataclass(frozen=True)
class Coverage:
    """What a run learns: its hubs, its translation directions and the languages that it denoises."""

    hubs: list[str]
    directions: list[Pair]
    denoised: list[str]
    synthetic: list[Pair] = field(default_factory=list)  # directions that learn from a model's output

    @property
    def languages(self) -> list[str]:
        return sorted({code for pair in self.directions + self.synthetic for code in pair} | set(self.denoised))


def choose_coverage(settings: schema.Tasks, corpora: Collection[Collection[str]]) -> Coverage:
    """What the settings ask for, given the languages of each training corpus."""
    languages = sorted({code for corpus in corpora for code in corpus})
    pairs = {pair for corpus in corpora for pair in combinations(sorted(corpus), 2)}
    spellings = Counter(code.lower() for code in languages)
    if alike := [code for code in languages if spellings[code.lower()] > 1]:
        raise UserError(f"data.train spells one language in several ways: {', '.join(alike)}. Use one spelling.")
    hubs = settings.hub or [_best_connected(languages, pairs)]
    _require_known(hubs, languages, "tasks.hub")
    if isinstance(settings.directions, list):
        directions = {(text.split(":")[0], text.split(":")[1]) for text in settings.directions}
        _require_known([code for pair in directions for code in pair], languages, "tasks.directions")
        for source, target in sorted(directions):
            if (source, target) not in pairs and (target, source) not in pairs:
                raise UserError(f"tasks.directions has {source}:{target}, but no corpus in data.train has both.")
        languages = sorted({code for pair in directions for code in pair})
    else:
        wanted = [pair for pair in pairs if settings.directions == "all" or pair[0] in hubs or pair[1] in hubs]
        directions = {direction for pair in wanted for direction in (pair, (pair[1], pair[0]))}
    if not directions:
        raise UserError(f"No corpus in data.train pairs {' or '.join(hubs)} with another language. Add parallel text.")
    denoised = [] if settings.denoise == "none" else [code for code in languages if code not in hubs]
    return Coverage(hubs, sorted(directions), denoised)


def _best_connected(languages: list[str], pairs: set[Pair]) -> str:
    partners = Counter(code for pair in pairs for code in pair)
    return max(
        languages, key=lambda code: (partners[code], code.lower().replace("_", "-").split("-")[0] in ("en", "eng"))
    )


def _require_known(named: Iterable[str], languages: list[str], key: str) -> None:
    for code in sorted(set(named) - set(languages)):
        raise UserError(f"{key} names '{code}', which no corpus in data.train has. {suggestion(code, languages)}")


def build_tasks(coverage: Coverage, config: schema.Config) -> list[Task]:
    frozen = _frozen_modules(config.train.freeze, all_modules(coverage.languages, config.model))
    tasks = []
    real = coverage.directions + [(code, code) for code in coverage.denoised]
    for (source, target), synthetic in [(pair, False) for pair in real] + [(pair, True) for pair in coverage.synthetic]:
        modules = frozenset(encoding_modules(source, config.model) + decoding_modules(target))
        if modules - frozen:
            tasks.append(Task(source, target, modules, modules - frozen, synthetic))
    if not tasks:
        raise UserError("train.freeze leaves nothing to train.")
    return tasks


def _frozen_modules(patterns: list[str], modules: list[ModuleKey]) -> set[ModuleKey]:
    frozen: set[ModuleKey] = set()
    for pattern in patterns:
        matches = {key for key in modules if fnmatchcase(str(key), pattern)}
        if not matches:
            raise UserError(f"train.freeze: '{pattern}' matches no module. {suggestion(pattern, map(str, modules))}")
        frozen |= matches
    return frozen
