"""Which directions a run learns, given its corpora."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.errors import UserError, suggestion
from m2scale.languages.codes import plain_language
from m2scale.languages.direction import Direction, directions_among

BLOCK_LANGUAGES = 5


@dataclass(frozen=True)
class Coverage:
    """What a run learns: its hubs, its translation directions and the languages that it denoises."""

    hubs: list[str]
    directions: list[Direction]
    denoised: list[str]
    synthetic: list[Direction] = field(default_factory=list)  # directions that learn from a model's output

    @property
    def languages(self) -> list[str]:
        return sorted({code for pair in self.directions + self.synthetic for code in pair} | set(self.denoised))

    def zero_shot_directions(self) -> list[Direction]:
        """The zero-shot directions within fixed blocks of languages, so that their number grows only linearly."""
        others, supervised = sorted(set(self.languages) - set(self.hubs)), set(self.directions)
        count = max(1, -(-len(others) // BLOCK_LANGUAGES))
        blocks = [others[n * len(others) // count : (n + 1) * len(others) // count] for n in range(count)]
        return [pair for block in blocks for pair in directions_among(block) if pair not in supervised]

    def hub_pairs(self) -> list[Direction]:
        """From each hub to each other language, where both have text of their own."""
        hubs = [code for code in self.denoised if code in self.hubs]
        return [Direction(hub, code) for hub in hubs for code in self.denoised if code not in hubs]

    def pivot(self, source: str, target: str) -> tuple[str, str] | None:
        """The hubs to translate into and out of, if any: the same one, or two variants of one language."""
        into = [hub for hub in self.hubs if (source, hub) in self.directions]
        out_of = [hub for hub in self.hubs if (hub, target) in self.directions]
        ways = [(a, b) for a in into for b in out_of if plain_language(a) == plain_language(b)]
        return min(ways, key=lambda way: way[0] != way[1], default=None)

    def pivot_hub(self, pair: Direction) -> str | None:
        """For a zero-shot direction, the hub that has real pairs with both of its languages, if there is one."""
        hubs = self.pivot(*pair) if pair not in self.directions else None
        return hubs[0] if hubs and hubs[0] == hubs[1] else None


def choose_coverage(settings: schema.Tasks, corpora: Collection[Collection[str]]) -> Coverage:
    """What the settings ask for, given the languages of each training corpus."""
    languages = sorted({code for corpus in corpora for code in corpus})
    pairs = {pair for corpus in corpora for pair in directions_among(corpus)}
    spellings = Counter(code.lower() for code in languages)
    if alike := [code for code in languages if spellings[code.lower()] > 1]:
        raise UserError(f"data.train spells one language in several ways: {', '.join(alike)}. Use one spelling.")
    hubs = settings.hub or [_best_connected(languages, pairs)]
    _require_known(hubs, languages, "tasks.hub")
    if isinstance(settings.directions, list):
        directions = set(map(Direction.parse, settings.directions))
        _require_known([code for pair in directions for code in pair], languages, "tasks.directions")
        if missing := directions - pairs:
            raise UserError(f"tasks.directions has {min(missing)}, but no corpus in data.train has both.")
        languages = sorted({code for pair in directions for code in pair})
    else:
        directions = {pair for pair in pairs if settings.directions == "all" or set(pair) & set(hubs)}
    if not directions and (settings.monolingual != "unsupervised" or set(languages) <= set(hubs)):
        raise UserError(
            f"No corpus in data.train pairs {' or '.join(hubs)} with another language. Add parallel text; "
            "or with only monolingual text in several languages, set tasks.monolingual to unsupervised."
        )
    denoised = [code for code in languages if settings.denoise_hub or code not in hubs]
    return Coverage(hubs, sorted(directions), [] if settings.denoise == "none" else denoised)


def source_coverage(pack: Pack, settings: schema.Tasks, corpora: Collection[Collection[str]]) -> Coverage:
    """The coverage of a source-only pack, such as speech. Its language is the hub, and nothing is denoised."""
    directions = {pair for corpus in corpora for pair in directions_among(corpus) if pair.source == pack.name}
    if isinstance(settings.directions, list):
        if missing := (named := set(map(Direction.parse, settings.directions))) - directions:
            raise UserError(f"tasks.directions has {min(missing)}, but no corpus leads there from {pack.name}.")
        directions = named
    if not directions or (pack.transcript and (pack.name, pack.transcript) not in directions):
        raise UserError(f"No corpus in data.train pairs {pack.name} with {pack.transcript or 'another language'}.")
    return Coverage([pack.name], sorted(directions), [])


def target_coverage(
    target: str, settings: schema.Tasks, corpora: Collection[Collection[str]], synthetic: Collection[Sequence[str]]
) -> Coverage:
    """The coverage of a pack that writes one language. That language is the hub, and nothing is denoised."""
    directions = {pair for corpus in corpora for pair in directions_among(corpus) if pair.target == target}
    if isinstance(settings.directions, list):
        if missing := (named := set(map(Direction.parse, settings.directions))) - directions:
            raise UserError(f"tasks.directions has {min(missing)}, which is not a corpus's direction into {target}.")
        directions = named
    if not directions:
        raise UserError(f"data.train needs text in a language to translate into {target}, or pairs with {target}.")
    return Coverage([target], sorted(directions), [], sorted(Direction(*p) for p in synthetic if p[1] == target))


def _best_connected(languages: list[str], pairs: set[Direction]) -> str:
    partners = Counter(pair.source for pair in pairs)
    return max(languages, key=lambda code: (partners[code], plain_language(code) == "en"))


def _require_known(named: Iterable[str], languages: list[str], key: str) -> None:
    if code := min(set(named) - set(languages), default=None):
        raise UserError(f"{key} names '{code}', which no corpus in data.train has. {suggestion(code, languages)}")
