"""A model's translation of a sentence, word by word, with what it has kept of the source."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from m2scale.text.casing import in_capitals
from m2scale.text.glossary import term_key
from m2scale.text.items import OPAQUE, Item
from m2scale.text.source import Shown
from m2scale.text.spans import STAND_INS, WORD_CHARACTER, find_spans, same_number

_WORD = regex.compile(rf"{WORD_CHARACTER}+|\S\p{{M}}*", regex.V1)
_STICKY = regex.compile(rf"{WORD_CHARACTER}|[$%#&\\@]", regex.V1)  # before a span, these would change what it is
_CLOSING = regex.compile(r"[.,;:!?)\]”“’»\"…。，、！？）]*")
_JOINS_NUMBERS = regex.compile(r"\d[.,:'’]?$")
_KEPT = (*OPAQUE, "number", "term")


@dataclass(eq=False)
class Word:
    text: str
    spaced: bool  # whether a space comes before it
    place: int | None = None  # its number among the words that the model wrote
    is_span: bool = False
    item: int | None = None  # the source's item that it stands for
    opening: str = ""
    closing: str = ""

    @property
    def is_free(self) -> bool:
        return self.item is None and self.text[:1].isalnum()


class Draft:
    def __init__(self, shown: Shown, text: str, score: float) -> None:
        self.shown, self.items, self.written, self.score = shown, shown.sentence.items, text, score
        self.is_plain = all(item.role == "text" for item in self.items) and text.isprintable()
        self.words = [] if self.is_plain else list(_words(text))
        self.written_words = [word.text for word in self.words]
        self.missing = [n for n, item in enumerate(self.items) if item.role in _KEPT and not self._claim(n, item)]
        kept = {same_number(item.wanted) for item in self.items if item.role in _KEPT}
        surplus = (
            w
            for w in self.words
            if w.item is None and (w.text in STAND_INS or (w.is_span and same_number(w.text) in kept))
        )
        for word in list(surplus):
            self.replace(self.words.index(word), self.words.index(word) + 1)

    @property
    def lost(self) -> int:
        """How many items the model was shown, and has not written."""
        return sum(not self.shown.parts[number].isspace() for number in self.missing)

    def replace(self, first: int, end: int, item: int | None = None) -> None:
        """These words give way to the item's text, or to nothing."""
        old = self.words[first:end]
        if item is not None:
            spaced = old[0].spaced if old else not _ends_open(self.words[:first])
            self.words[first:end] = [Word(self.items[item].wanted, spaced, old[0].place if old else None, item=item)]
            if not old and first + 1 < len(self.words) and not _CLOSING.fullmatch(self.words[first + 1].text):
                self.words[first + 1].spaced = True
            return
        del self.words[first:end]
        if old[0].spaced and first < len(self.words) and not _CLOSING.fullmatch(self.words[first].text):
            self.words[first].spaced = True

    def text(self) -> str:
        recase = in_capitals if self.shown.sentence.in_capitals else str
        if self.is_plain:
            return recase(self.written)
        self._part_glued_words()
        parts = (
            " " * w.spaced + w.opening + (recase(w.text) if w.item is None else w.text) + w.closing for w in self.words
        )
        return "".join(parts).strip()

    def _claim(self, number: int, item: Item) -> bool:
        """Finds the item among the words."""
        part = self.shown.parts[number]
        wanted = (part,) if part in STAND_INS else term_key(item.wanted) if item.role == "term" else ()
        for first, word in enumerate(self.words):
            if (
                item.role == "number"
                and word.is_span
                and word.item is None
                and same_number(word.text) == same_number(part)
            ):
                word.item = number
                return True
            run = self.words[first : first + len(wanted)]
            keys = tuple(
                key for each in run for key in ((each.text,) if each.text in STAND_INS else term_key(each.text))
            )
            if wanted and keys == wanted and all(each.item is None for each in run):
                self.replace(first, first + len(run), number)
                return True
        return False

    def _part_glued_words(self) -> None:
        for number, word in enumerate(self.words):
            if word.item is None:
                continue
            role, before, after = self.items[word.item].role, self.words[:number], self.words[number + 1 :]
            if before and (_STICKY.match(before[-1].text[-1]) or before[-1].item is not None):
                word.spaced |= not (role == "number" and before[-1].text in "$#")
            run_up = "".join(each.text for each in _touching(before[::-1], word))
            if role == "address" and not regex.fullmatch(r"[(\[“„«\"]*", run_up):
                word.spaced = True
            if role == "number" and (_JOINS_NUMBERS.search(run_up[::-1][-2:]) or run_up in ("-", "+", "−")):
                word.spaced = True
            run_on = "".join(each.text for each in _touching(after))
            if run_on and not self._may_run_on(word.item, run_on):
                after[0].spaced = True

    def _may_run_on(self, item: int, text: str) -> bool:
        role = self.items[item].role
        if role == "address":
            return bool(_CLOSING.fullmatch(text))
        if role == "number" and regex.match(r"[.,:'’]?\d", text):
            return False
        following = self.items[item + 1].text[:1] if item + 1 < len(self.items) else ""
        has_ending = role == "number" and (following.isalpha() or following == ".")  # as in 2nd, and 2. Stock
        return has_ending or not regex.match(WORD_CHARACTER, text, flags=regex.V1)


def _touching(words: list[Word], backwards_from: Word | None = None) -> Iterator[Word]:
    """The first of these words, up to a space."""
    for word, later in zip(words, [backwards_from, *words] if backwards_from else words, strict=False):
        if later.spaced:
            return
        yield word


def _ends_open(words: list[Word]) -> bool:
    return not words or words[-1].text in "([„"


def _words(text: str) -> Iterator[Word]:
    edges, place = [], 0
    for span in find_spans(text):
        if not set(span.text) & set(STAND_INS):
            edges += [(*word.span(), False) for word in _WORD.finditer(text[: span.start], place)]
            edges.append((span.start, place := span.end, True))
    edges += [(*word.span(), False) for word in _WORD.finditer(text, place)]
    for number, (start, end, is_span) in enumerate(edges):
        yield Word(text[start:end], text[start - 1 : start] == " ", number, is_span)
