"""The tasks of a run: the rows that each reads, and the modules that it runs and trains."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import combinations, pairwise, permutations

from m2scale.config import schema
from m2scale.errors import UserError, suggestion
from m2scale.keys import ModuleKey, all_modules, decoding_modules, encoding_modules

Pair = tuple[str, str]


BLOCK_LANGUAGES = 5


@dataclass(frozen=True)
class Task:
    """Translation from `source` to `target`, or denoising when the two are the same."""

    source: str
    target: str
    modules: frozenset[ModuleKey]
    trained: frozenset[ModuleKey]
    synthetic: bool = False  # a model wrote one side of its rows
    route: tuple[str, ...] = ()  # online back-translation: the languages that the target goes through to the source
    guide: str | None = None  # the side whose memory the alignment loss pulls the other towards

    @property
    def name(self) -> str:
        return f"{self.source}:{self.target}" + (":online" if self.route else ":synthetic" if self.synthetic else "")

    @property
    def denoises(self) -> bool:
        return self.source == self.target

    @property
    def is_parallel(self) -> bool:
        """Whether it reads real translations."""
        return not (self.denoises or self.synthetic)

    def mirrors(self, weights: schema.Loss) -> bool:
        """Whether it also encodes its target, to compare the two sides."""
        return self.is_parallel and bool(weights.consistency or (weights.alignment and self.guide))

    def trains_mirror(self, weights: schema.Loss) -> bool:
        return self.mirrors(weights) and bool(weights.consistency or self.guide != self.target)

    @property
    def view(self) -> str:
        if self.route:
            return self.target
        return (synthetic_view if self.synthetic else view_name)(self.source, self.target)


def view_name(*languages: str) -> str:
    """Names the prepared rows that serve both directions of a pair, or one language's monolingual rows."""
    return ":".join(sorted(set(languages)))


def synthetic_view(source: str, target: str) -> str:
    """Synthetic rows serve one direction only."""
    return f"{source}>{target}"


def plain_language(code: str) -> str:
    """Without its region or script: pt for pt-BR."""
    return re.split("[-_]", code.lower())[0]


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

    def zero_shot_directions(self) -> list[Pair]:
        """Only those within fixed blocks of languages, so that they, and the replicas that train them, stay few."""
        others, supervised = sorted(set(self.languages) - set(self.hubs)), set(self.directions)
        count = max(1, -(-len(others) // BLOCK_LANGUAGES))
        blocks = [others[n * len(others) // count : (n + 1) * len(others) // count] for n in range(count)]
        return [pair for block in blocks for pair in permutations(block, 2) if pair not in supervised]

    def pivot(self, source: str, target: str) -> Pair | None:
        """The hub that the source translates into, and the one that then reads that text: one language for both."""
        into = [hub for hub in self.hubs if (source, hub) in self.directions]
        out_of = [hub for hub in self.hubs if (hub, target) in self.directions]
        ways = [(a, b) for a in into for b in out_of if plain_language(a) == plain_language(b)]
        return min(ways, key=lambda way: way[0] != way[1], default=None)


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
    denoised = (
        [] if settings.denoise == "none" else [code for code in languages if settings.denoise_hub or code not in hubs]
    )
    return Coverage(hubs, sorted(directions), denoised)


def _best_connected(languages: list[str], pairs: set[Pair]) -> str:
    partners = Counter(code for pair in pairs for code in pair)
    return max(languages, key=lambda code: (partners[code], plain_language(code) in ("en", "eng")))


def _require_known(named: Iterable[str], languages: list[str], key: str) -> None:
    for code in sorted(set(named) - set(languages)):
        raise UserError(f"{key} names '{code}', which no corpus in data.train has. {suggestion(code, languages)}")


def build_tasks(coverage: Coverage, config: schema.Config) -> list[Task]:
    model = config.model
    frozen = _frozen_modules(config.train.freeze, all_modules(coverage.languages, model))

    def task(source: str, target: str, synthetic: bool = False, route: tuple[str, ...] = ()) -> Task:
        hubs = [code for code in (source, target) if code in coverage.hubs]
        guide = hubs[0] if len(hubs) == 1 and model.bridge.kind == "tab" else None
        bare = Task(source, target, frozenset(), frozenset(), synthetic, route, guide)
        learning = {*encoding_modules(source, model), *decoding_modules(target, model)}
        running = {key for a, b in pairwise(route) for key in encoding_modules(a, model) + decoding_modules(b, model)}
        if bare.mirrors(config.loss):
            (learning if bare.trains_mirror(config.loss) else running).update(encoding_modules(target, model))
        return replace(bare, modules=frozenset(learning | running), trained=frozenset(learning - frozen))

    tasks = [task(*pair) for pair in coverage.directions + [(code, code) for code in coverage.denoised]]
    tasks += [task(*pair, synthetic=True) for pair in coverage.synthetic]
    for source, target in coverage.zero_shot_directions() if config.tasks.online != "none" else ():
        hub = (coverage.pivot(target, source) or ())[:1] if config.tasks.online == "hub" else ()
        tasks.append(task(source, target, synthetic=True, route=(target, *hub, source)))
    if not any(task.trained for task in tasks):
        raise UserError("train.freeze leaves nothing to train.")
    return [task for task in tasks if task.trained]


def _frozen_modules(patterns: list[str], modules: list[ModuleKey]) -> set[ModuleKey]:
    frozen: set[ModuleKey] = set()
    for pattern in patterns:
        matches = {key for key in modules if fnmatchcase(str(key), pattern)}
        if not matches:
            raise UserError(f"train.freeze: '{pattern}' matches no module. {suggestion(pattern, map(str, modules))}")
        frozen |= matches
    return frozen
