"""Reads a glossary, and finds its terms in a source."""

import csv
import unicodedata
from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import regex

from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.text.basic_spans import WORD_CHARACTER
from m2scale.text.items import clean

MAX_TERM_CHARACTERS, MAX_LINES = 200, 200_000
_PLAIN = str.maketrans(
    dict.fromkeys("’‘‚ʼ´`′", "'") | dict.fromkeys("“”„«»″", '"') | dict.fromkeys("‐‑‒–—−", "-") | {"œ": "oe"}
)
_UNIT = regex.compile(rf"{WORD_CHARACTER}+|\S\p{{M}}*", regex.V1)

Key = tuple[str, ...]


def _folded(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit.casefold().replace("i\u0307", "i").translate(_PLAIN))  # İ is a capital i


def term_key(term: str) -> Key:
    """Equal for all the ways to type a term: in any case, with any spacing, quotes and dashes."""
    return tuple(map(_folded, _UNIT.findall(clean(term).replace("ʼ", "'"))))


class Glossary(Mapping[str, str]):
    """Source terms and their translations, indexed for matching. Build a large one once, since that is slow."""

    def __init__(self, entries: Mapping[str, str], base: "Glossary | None" = None) -> None:
        for entry in entries.items():
            if not all(0 < len(clean(term)) <= MAX_TERM_CHARACTERS for term in entry):
                raise UserError(f"Each glossary term needs 1 to {MAX_TERM_CHARACTERS} characters: {entry!r:.80}")
        own = {term_key(source): normalize(clean(target)) for source, target in entries.items()}
        self._own, self._base = dict(entries), base
        self._entries: Mapping[str, str] = ChainMap(self._own, base._entries) if base else self._own  # type: ignore[arg-type]
        self._targets: Mapping[Key, str] = ChainMap(own, base._targets) if base else own  # type: ignore[arg-type]
        self._lengths: list[int] = sorted({*map(len, own), *(base._lengths if base else ())}, reverse=True)

    def overlaid(self, entries: Mapping[str, str]) -> "Glossary":
        """With these terms too, which win over its own. The cost is that of the new terms alone."""
        return Glossary(entries, self) if entries else self

    def __getitem__(self, term: str) -> str:
        return self._entries[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        return bool(self._lengths)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Glossary) and self._base is other._base:
            return self is other or self._own == other._own
        return not isinstance(other, Glossary) and self._entries == other

    def find(self, text: str, no_edge: Container[int] = ()) -> Iterator[tuple[int, int, str]]:
        """The start, end and translation of the longest matches. In a script with spaces, only whole words match."""
        units = list(_UNIT.finditer(text.replace("ʼ", "'")))
        keys, first = tuple(_folded(unit[0]) for unit in units), 0
        while first < len(units):
            for length in self._lengths:
                last = first + length - 1
                if last < len(units) and (target := self._targets.get(keys[first : last + 1])):
                    start, end = units[first].start(), units[last].end()
                    if start not in no_edge and end not in no_edge:
                        yield start, end, target
                        first = last
                        break
            first += 1


def read_terms(lines: Iterable[str], name: str, direction: Sequence[str] = ()) -> dict[str, str]:
    """From lines of a source term, a tab and its translation. Further columns are remarks.

    A first row of the direction's two codes is a header, which says the columns' order.
    """
    entries, seen, order = dict[str, str](), dict[Key, str](), 1
    codes = [code.casefold() for code in direction]
    for number, line in enumerate(lines, start=1):
        try:
            cells = [*next(csv.reader([line.rstrip()], "excel-tab", strict=True)), "", ""][:2]
        except csv.Error as error:
            raise UserError(f'{name}, line {number}: {error}. Quote a whole term, as in """Heavy"" metal".') from None
        source, target = map(normalize, cells[::order])
        if not entries and (header := [source.casefold(), target.casefold()]) in (codes, codes[::-1]):
            order, codes = 1 if header == codes else -1, []
            continue
        if number > MAX_LINES:
            raise UserError(f"{name} has over {MAX_LINES:,} lines, the limit for a glossary.")
        if bool(source) != bool(target):
            raise UserError(f"{name}, line {number}: write a source term, one tab, and its translation.")
        if source and seen.setdefault(term_key(source), target) != target:
            raise UserError(f"{name}, line {number}: '{source:.60}' already has another translation.")
        entries |= {source.casefold(): target} if source else {}
    return entries
