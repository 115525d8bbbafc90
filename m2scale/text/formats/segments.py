"""Text with inline markup, for any format. The markup goes through a translation as numbered tags.

A format cuts its file into pieces, whose `raw` texts add up to the file. The pieces between two blocks are a segment,
which is translated as one line.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from m2scale.text.items import OWN_TAG

MAX_DEPTH = 256  # of a file's elements
TAG = re.compile(rf"(</?{OWN_TAG}\d+/?>)")
_SPACES = re.compile(r"[ \t\r\n\f]+")

Kind = Literal[
    "text",
    "open",
    "close",
    "single",  # stands for words, as a variable or inline code does, and may move with the grammar
    "mark",  # stands for none, as a comment or a time stamp does, and keeps its order among the marks
    "block",  # ends a segment
]


class Piece(NamedTuple):
    kind: Kind
    raw: str  # as it stands in the file
    value: str = ""  # what a text says; or the name by which a close finds its open


def as_it_stands(piece: Piece) -> str:
    return piece.raw


def has_words(piece: Piece) -> bool:
    return piece.kind == "text" and any(map(str.isalpha, piece.value))


class Segment:
    """A run of text and inline markup. Its `line` leaves out the spaces and markup that only surround it."""

    def __init__(self, pieces: Iterable[Piece], keep_spaces: bool = False) -> None:
        self.pieces = _with_margins_apart(list(pieces))
        self._partners = _partners(self.pieces)
        self._first, self._end = self._core()
        names = dict(self._tag_names())
        self._tags = {name: number for number, name in names.items()}
        line = "".join(
            piece.value.replace(OWN_TAG, "") if piece.kind == "text" else names[number]
            for number, piece in enumerate(self.inner, self._first)
        )
        self.line = line if keep_spaces else _SPACES.sub(" ", line)

    @property
    def inner(self) -> list[Piece]:
        """The pieces that the line stands for."""
        return self.pieces[self._first : self._end]

    @property
    def raw(self) -> str:
        return "".join(piece.raw for piece in self.pieces)

    def is_unchanged(self, translation: str) -> bool:
        """Whether this says the same as the source, or nothing at all. Then the source's own bytes stay."""
        return _SPACES.sub(" ", translation).strip() in (_SPACES.sub(" ", self.line), "")

    def written(
        self, translation: str, escape: Callable[[str], str], spell: Callable[[Piece], str] = as_it_stands
    ) -> str:
        """The segment in the file's syntax. `escape` writes the translation's text, and `spell` the markup."""
        if self.is_unchanged(translation):
            return self.raw
        parts = TAG.split(translation.strip())
        texts, tags = parts[::2], self._well_formed([self._tags.get(tag, -1) for tag in parts[1::2]])
        texts += [""] * (len(tags) + 1 - len(texts))
        texts[len(tags) :] = ["".join(texts[len(tags) :])]
        written = [*map(spell, self.pieces[: self._first]), escape(texts[0].replace(OWN_TAG, ""))]
        for number, text in zip(tags, texts[1:], strict=True):
            written += [spell(self.pieces[number]), escape(text.replace(OWN_TAG, ""))]
        return "".join([*written, *map(spell, self.pieces[self._end :])])

    def _core(self) -> tuple[int, int]:
        first, last = 0, len(self.pieces) - 1
        while first <= last:
            if self._is_margin(first):
                first += 1
            elif self._is_margin(last):
                last -= 1
            elif self._partners.get(first) == last:
                first, last = first + 1, last - 1
            elif self._partners.get(first) == first + 1:
                first += 2
            elif self._partners.get(last) == last - 1:
                last -= 2
            else:
                break
        return first, last + 1

    def _is_margin(self, number: int) -> bool:
        piece = self.pieces[number]
        return not piece.value.strip() if piece.kind == "text" else self._keeps_order(number)

    def _keeps_order(self, number: int) -> bool:
        """True for a mark, and for a tag whose partner is in another segment."""
        return self.pieces[number].kind != "single" and number not in self._partners

    def _tag_names(self) -> Iterator[tuple[int, str]]:
        labels = dict[int, int]()
        for number in (number for number in range(self._first, self._end) if self.pieces[number].kind != "text"):
            partner = self._partners.get(number, number)
            label = labels.setdefault(min(number, partner), len(labels) + 1)
            yield number, f"<{'/' * (partner < number)}{OWN_TAG}{label}{'/' * (partner == number)}>"

    def _well_formed(self, tags: list[int]) -> list[int]:
        """The translation's tags if they leave the file valid, and otherwise the source's, to stand in their places."""
        source = list(self._tags.values())
        if set(tags) != set(source):
            return source
        ordered = [number for number in source if self._keeps_order(number)]
        if sum(map(self._keeps_order, tags)) == len(ordered):
            pending = iter(ordered)
            tags = [next(pending) if self._keeps_order(number) else number for number in tags]
            if self._parents(tags) == self._parents(source):
                return tags
        return source

    def _parents(self, tags: list[int]) -> set[tuple[int, int]] | None:
        """Each opening or unpaired tag with the pair around it; None if the pairs are not well nested."""
        parents, opened = set(), [-1]
        for number in tags:
            partner = self._partners.get(number, number)
            if partner < number:
                if opened.pop() != partner:
                    return None
            elif self.pieces[number].kind in ("open", "close"):
                parents.add((number, opened[-1]))
                opened += [number] * (partner > number)
        return parents if len(opened) == 1 else None


Part = Piece | Segment


def parts_of(pieces: Iterable[Piece], keep_spaces: bool = False) -> list[Part]:
    """The segments that have words, and every other piece by itself."""
    parts: list[Part] = []
    for is_block, group in groupby(pieces, lambda piece: piece.kind == "block"):
        run = list(group)
        parts += [Segment(run, keep_spaces)] if not is_block and any(map(has_words, run)) else run
    return parts


def lines_of(parts: Iterable[Part]) -> list[str]:
    return [part.line for part in parts if isinstance(part, Segment)]


def joined(
    parts: Iterable[Part],
    translations: Iterator[str],
    write: Callable[[Segment, str], str],
    spell: Callable[[Piece], str] = as_it_stands,
) -> str:
    """The parts as text, with one of the translations taken for each segment."""
    return "".join(write(part, next(translations)) if isinstance(part, Segment) else spell(part) for part in parts)


def _with_margins_apart(pieces: list[Piece]) -> list[Piece]:
    """Makes pieces of their own of the spaces before the first word and after the last."""
    worded = [number for number, piece in enumerate(pieces) if piece.kind == "text" and piece.value.strip()]
    for number in sorted({*worded[:1], *worded[-1:]}, reverse=True):
        _, raw, value = pieces[number]
        before, after = value[: len(value) - len(value.lstrip())], value[len(value.rstrip()) :]
        before, after = before * raw.startswith(before), after * raw.endswith(after)
        middle = Piece("text", raw[len(before) : len(raw) - len(after)], value[len(before) : len(value) - len(after)])
        apart = Piece("text", before, before), middle, Piece("text", after, after)
        pieces[number : number + 1] = [piece for piece in apart if piece.raw]
    return pieces


def _partners(pieces: list[Piece]) -> dict[int, int]:
    """Pairs each close with the nearest open of its name, both ways. Opens between the two stay without a partner."""
    partners, opened, counts = dict[int, int](), list[int](), Counter[str]()
    for number, piece in enumerate(pieces):
        if piece.kind == "open":
            opened.append(number)
            counts[piece.value] += 1
        while piece.kind == "close" and counts[piece.value] and number not in partners:
            last = opened.pop()
            counts[pieces[last].value] -= 1
            if pieces[last].value == piece.value:
                partners[number], partners[last] = last, number
    return partners
