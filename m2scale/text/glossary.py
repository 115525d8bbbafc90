"""Reads a glossary, and finds its terms in a source."""

import csv
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import regex

from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.text.items import clean
from m2scale.text.spans import WORD_CHARACTER

MAX_TERM_CHARACTERS, MAX_LINES = 200, 200_000
_PLAIN = str.maketrans(
    dict.fromkeys("’‘‚ʼ´`′", "'") | dict.fromkeys("“”„«»″", '"') | dict.fromkeys("‐‑‒–—−", "-") | {"œ": "oe"}
)
_UNIT = regex.compile(rf"{WORD_CHARACTER}+|\S\p{{M}}*", regex.V1)


def _folded(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit.casefold().translate(_PLAIN))


def term_key(term: str) -> tuple[str, ...]:
    """Equal for all the ways to type a term: in any case, with any spacing, quotes and dashes."""
    return tuple(map(_folded, _UNIT.findall(clean(term).replace("ʼ", "'"))))


class Glossary:
    def __init__(self, entries: Mapping[str, str]) -> None:
        self.entries = dict(entries)
        for entry in entries.items():
            if not all(0 < len(clean(term)) <= MAX_TERM_CHARACTERS for term in entry):
                raise UserError(f"Each glossary term needs 1 to {MAX_TERM_CHARACTERS} characters: {entry!r:.80}")
        self._targets = {term_key(source): normalize(clean(target)) for source, target in entries.items()}
        self._lengths = sorted(set(map(len, self._targets)), reverse=True)

    def __bool__(self) -> bool:
        return bool(self.entries)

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
    entries, seen, order = dict[str, str](), dict[tuple[str, ...], str](), 1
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
