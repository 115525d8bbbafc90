"""A model's translation of a sentence, word by word, with what it has kept of the source."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import regex

from m2scale.data.vocabulary import normalize
from m2scale.text.basic_spans import STAND_INS, WORD_CHARACTER
from m2scale.text.casing import in_capitals
from m2scale.text.glossary import term_key
from m2scale.text.items import OPAQUE, Item
from m2scale.text.numbers import check_numbers, localised
from m2scale.text.source import Shown
from m2scale.text.spans import find_spans

_WORD = regex.compile(rf"{WORD_CHARACTER}+|\S\p{{M}}*", regex.V1)
_STAND_IN = regex.compile(f"[{STAND_INS}]")
# Scripts with no case put their prefixes and endings right beside a name, so only these are parted from an item.
_STICKY = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}\d_]")
_LATIN, _LATIN_ALONE = re.compile("[A-Za-z0-9]"), ("(?<![A-Za-z0-9])", "(?![A-Za-z0-9])")
_CLOSING = regex.compile(r"[.,;:!?)\]”“’»\"…。，、！？）]*")
_AFTER_AN_ADDRESS = regex.compile(r"[.,;:!?)\]”“’»\"…]*(?:$|[\u3000-\u303f\uff00-\uffef\p{Hangul}\p{Han}\p{Hiragana}])")
_BEFORE_AN_ADDRESS = regex.compile(r"(?r)[!-~&&[^(\[\"]]$", regex.V1)
_JOINS_NUMBERS = regex.compile(r"(?r)(?:\d[.,:'’]?|^[-+−])$")


@dataclass(eq=False)
class Word:
    text: str
    spaced: bool  # whether a space comes before it
    place: int | None = None  # its number among the words that the model wrote
    item: int | None = None  # the source's item that it stands for
    is_put_in: bool = False  # the model did not write this text
    opening: str = ""
    closing: str = ""

    @property
    def is_free(self) -> bool:
        return self.item is None and self.text[:1].isalnum()


class Draft:
    """`missing` are the items that must still be put in, and `doubted` the numbers that could not be confirmed."""

    def __init__(self, shown: Shown, text: str, score: float, languages: tuple[str, str]) -> None:
        self.shown, self.items, self.written, self.score = shown, shown.sentence.items, text, score
        self._languages, self.missing, self.doubted = languages, list[int](), list[int]()
        self.has_invented = False  # a number that the source lacks
        self.is_plain = shown.sentence.is_plain and not _STAND_IN.search(text)
        copies = [own.text for own in self.items if own.role in OPAQUE and own.text.lower() in text.lower()]
        self.words = [] if self.is_plain else list(_words(text, copies))
        self.written_words = [word.text for word in self.words]
        # A sentence that the model has only copied, such as a name, keeps its markup exactly where it was.
        self.is_copy = not (self.is_plain or shown.sentence.in_capitals) and text == normalize(shown.text)
        if self.is_plain:
            return
        for number, item in enumerate(self.items):
            is_sought = item.role in (*OPAQUE, "term") or (item.role == "number" and shown.parts[number] != item.text)
            if is_sought and not self._claim(number, item):
                self.missing.append(number)
        surplus = {*STAND_INS, *(item.text for item in self.items if item.role == "placeholder")}
        for word in [word for word in self.words if word.item is None and word.text in surplus]:
            self.replace(self.words.index(word), self.words.index(word) + 1)
        if any(item.role == "number" for item in self.items):
            self._check_numbers()
        for item, part in zip(self.items, shown.parts, strict=True):
            self.is_copy &= item.role != "term" and (item.role != "number" or part == item.text)

    @property
    def lost(self) -> int:
        """How many items the model was shown, and has provably not written."""
        return sum(not self.shown.parts[number].isspace() for number in self.missing)

    @property
    def is_reordered(self) -> bool:
        """Whether arguments that are told apart only by their order have changed places."""
        syntax = self.shown.sentence.syntax
        if not syntax.tokens:
            return False
        order = syntax.arguments_in("".join(word.text for word in self.words if word.item is not None))
        return order != sorted(order)

    @property
    def warnings(self) -> list[str]:
        put_in = (self.items[n].text for n in self.missing if self.items[n].role == "number")
        return [
            *(f"The number '{self.items[n].text}' could not be confirmed in the translation." for n in self.doubted),
            *(f"The model left out the number '{text}'. It was put in, so check its place." for text in put_in),
        ]

    def replace(self, first: int, end: int, item: int | None = None) -> None:
        """These words give way to the item's text, or to nothing."""
        old = self.words[first:end]
        if item is not None:
            spaced = old[0].spaced if old else bool(first) and self.words[first - 1].text not in "([„"
            self.words[first:end] = [Word(self._wanted(item), spaced, old[0].place if old else None, item, True)]
            if not old and first + 1 < len(self.words) and not _CLOSING.fullmatch(self.words[first + 1].text):
                self.words[first + 1].spaced = True
            return
        del self.words[first:end]
        if old[0].spaced and first < len(self.words) and not _CLOSING.fullmatch(self.words[first].text):
            self.words[first].spaced = True

    def text(self) -> str:
        if self.is_plain:
            return self._as_text(self.written)
        self._drop_doubled_articles()
        self._part_glued_words()
        parts = (
            " " * w.spaced + w.opening + (self._as_text(w.text) if w.item is None else self._as_item(w)) + w.closing
            for w in self.words
        )
        return "".join(parts).strip()

    def _as_text(self, text: str) -> str:
        sentence = self.shown.sentence
        return sentence.syntax.escaped(in_capitals(text, self._languages[1]) if sentence.in_capitals else text)

    def _as_item(self, word: Word) -> str:
        is_opaque = self.items[word.item or 0].role in OPAQUE
        return word.text if is_opaque else self.shown.sentence.syntax.escaped(word.text)

    def _wanted(self, number: int) -> str:
        if self.items[number].role != "number":
            return self.items[number].wanted
        text, extents = self._source()
        return localised(text, extents[number], *self._languages)

    def _source(self) -> tuple[str, list[tuple[int, int]]]:
        """The sentence without its opaque items, and where each item stands in it."""
        parts = [" " if item.role in OPAQUE else item.text for item in self.items]
        edges = [0, *accumulate(map(len, parts))]
        return "".join(parts), list(pairwise(edges))

    def _claim(self, number: int, item: Item) -> bool:
        """Finds the item among the words: as its stand-in, as its term, or as it was typed."""
        part = self.shown.parts[number]
        for first, word in enumerate(self.words):
            if word.item is not None:
                continue
            if part in STAND_INS:
                length = int(word.text == part)
            elif item.role == "term":
                length = self._spelling(first, term_key(item.wanted))
            else:
                length = int(_is_copy(word.text, item))
            if length:
                self.replace(first, first + length, number)
                self.words[first].is_put_in = part in STAND_INS
                if item.role == "address" and part not in STAND_INS and word.text != item.text:
                    self.words[first].text = word.text
                return True
        return False

    def _spelling(self, first: int, key: tuple[str, ...]) -> int:
        """How many free words from `first` on spell the term; 0 if they do not."""
        spelt: tuple[str, ...] = ()
        for length, word in enumerate(self.words[first : first + len(key)], start=1):
            spelt += term_key(word.text)
            if word.item is not None or word.text in STAND_INS or spelt != key[: len(spelt)]:
                break
            if spelt == key:
                return length
        return 0

    def _check_numbers(self) -> None:
        numbers = [n for n, item in enumerate(self.items) if item.role == "number" and n not in self.missing]
        hidden = [word.item is not None and self.items[word.item].role in OPAQUE for word in self.words]
        parts = [
            " " * w.spaced + (" " if is_hidden else w.text) for w, is_hidden in zip(self.words, hidden, strict=True)
        ]
        ends, (text, extents) = list(accumulate(map(len, parts))), self._source()
        findings, self.has_invented = check_numbers(
            text, [extents[n] for n in numbers], "".join(parts), *self._languages
        )
        for number, finding in zip(numbers, findings, strict=True):
            for place, separator in finding.repairs.items():
                self.is_copy = False
                word, back = self.words[row := bisect_right(ends, place)], ends[row] - place
                word.text = word.text[:-back] + separator + word.text[len(word.text) - back + 1 :]
            if finding.place is not None and (word := self.words[bisect_right(ends, finding.place)]).item is None:
                word.item = number
            if not finding.is_confirmed:
                # It is put in only as a last resort, so only where a second try with a stand-in comes first.
                (self.missing if finding.is_omitted and self.shown.stand_ins else self.doubted).append(number)
        self.missing.sort()

    def _drop_doubled_articles(self) -> None:
        """A term may bring its own, as "the lagoon" does."""
        for before, word in list(pairwise(self.words)):
            is_term = word.item is not None and self.items[word.item].role == "term"
            if (
                is_term
                and before.is_free
                and not before.opening + before.closing
                and word.text.startswith(f"{before.text} ")
            ):
                word.spaced = before.spaced
                self.words.remove(before)

    def _part_glued_words(self) -> None:
        """Only what was put in is parted from its neighbours, and only where the source has no such joint."""
        for number, word in enumerate(self.words):
            if not word.is_put_in or word.item is None:
                continue
            role, before, after = self.items[word.item].role, self._run_up(number), self._run_on(number)
            typed_before = self.items[word.item - 1].text[-1:] if word.item else ""
            typed_after = self.items[word.item + 1].text[:1] if word.item + 1 < len(self.items) else ""
            if before and not _STICKY.match(typed_before):
                is_changed = _STICKY.match(before[-1]) or self.words[number - 1].is_put_in
                is_changed = is_changed or (before[-1] in "$%#&\\@" and before[-1] != typed_before and role != "number")
                is_changed = is_changed or (role == "address" and _BEFORE_AN_ADDRESS.search(before))
                word.spaced = bool(is_changed or (role == "number" and _JOINS_NUMBERS.search(before)))
            if after and not _may_run_on(role, after, typed_after):
                self.words[number + 1].spaced = True

    def _run_up(self, number: int) -> str:
        """What touches this word, back to a space."""
        first = number
        while first and not self.words[first].spaced and number - first < 3:
            first -= 1
        return "".join(word.text for word in self.words[first:number])

    def _run_on(self, number: int) -> str:
        end = number + 1
        while end < len(self.words) and not self.words[end].spaced and end - number < 5:
            end += 1
        return "".join(word.text for word in self.words[number + 1 : end])


def _may_run_on(role: str, text: str, typed: str) -> bool:
    if role == "address":
        return bool(_AFTER_AN_ADDRESS.match(text))
    if role == "number":
        return not regex.match(r"[.,:'’]?\d|\p{Lu}\p{Ll}", text)  # an ending may, as in 12e
    return not _STICKY.match(text) or bool(_STICKY.match(typed))


def _is_copy(text: str, item: Item) -> bool:
    """A host's name has no case, and a hashtag may be translated."""
    if item.role == "address" and "/" not in item.text:
        return text.lower() == item.text.lower() or (text[0] == item.text[0] == "#" and len(text) > 1)
    return text == item.text


def _words(text: str, copies: list[str]) -> Iterator[Word]:
    """A number, a hashtag or one of the `copies` is one word, even with an ending of another script."""
    whole = [(span.start, span.end) for span in find_spans(text) if span.kind == "number" or span.text[0] == "#"]
    for copy in sorted(copies, key=len):
        starts, ends = (_LATIN_ALONE[side] * bool(_LATIN.match(copy[side]) and copy[0] != "%") for side in (0, -1))
        whole[:0] = [found.span() for found in re.finditer(f"(?i){starts}{re.escape(copy)}{ends}", text)]
    edges, place = [], 0
    for start, end in sorted(whole, key=lambda extent: extent[0]):
        if start >= place:
            edges += [*(word.span() for word in _WORD.finditer(text, place, start)), (start, end)]
            place = end
    edges += [word.span() for word in _WORD.finditer(text, place)]
    for number, (start, end) in enumerate(edges):
        yield Word(text[start:end], text[start - 1 : start] == " ", number)
