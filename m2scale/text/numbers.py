"""Finds a source's numbers in its translation, by their values, however the two languages write them."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import pairwise

from m2scale.text.figures import (
    SIGN,
    Figure,
    figures_in,
    in_parts,
    is_measured,
    plain_digits,
    rewritten,
)
from m2scale.text.locales import Conventions, conventions_of, folded
from m2scale.text.spans import find_spans

Extent = tuple[int, int]

_DIGIT = re.compile("[0-9]")
_NEGATIVE = re.compile(r"\D?-")
_NAME = re.compile(r"[A-Za-z]+[0-9]")
_IN_A_NAME = re.compile(r"[A-Z][0-9]|[0-9][a-gi-z]+[0-9]")  # not 9h30
_SEPARATOR = re.compile("[.,]")
_QUANTITY = re.compile(r"[0-9.,]*[0-9]")
_ROMAN_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_ROMAN = re.compile(r"(?<![A-Za-z])(X{0,3})(IX|IV|V?I{0,3})(?<=[IVX])(?![A-Z])(?![a-z]{2})")
_TELEPHONE_DIGITS = 7
_REACH = 12  # how many other numbers a number may have moved past, so that a long list costs linear time


@dataclass
class Finding:
    """What has become of one of the source's numbers."""

    is_confirmed: bool = False
    place: int | None = None  # where the translation has it in digits
    is_omitted: bool = False  # it is provably absent: nothing in the translation can stand for it
    repairs: dict[int, str] = field(default_factory=dict)  # by place, for copied separators that change its value


def check_numbers(
    text: str, numbers: Sequence[Extent], translation: str, source: str, target: str
) -> tuple[list[Finding], bool]:
    """A finding for each number at these places of the text, and whether the translation has one from nowhere."""
    comparison = _Comparison(text, translation, conventions_of(source), conventions_of(target))
    return comparison.findings(numbers), comparison.has_invented()


def localised(text: str, number: Extent, source: str, target: str) -> str:
    """A number of the text, as the target writes it. What may be a version, a date or a section stays as it is."""
    ours, theirs, written = conventions_of(source), conventions_of(target), text[slice(*number)]
    if not (ours.decimal and theirs.decimal) or ours.decimal == theirs.decimal or _NAME.match(written):
        return written
    if not _SEPARATOR.search(written):
        return written
    plain = plain_digits(text)
    figures = [own for own in figures_in(plain, ours) if number[0] <= own.start and own.end <= number[1]]
    is_quantity = bool(SIGN.search(written)) or any(is_measured(figure, plain, ours) for figure in figures)
    for figure in reversed(figures):
        if figure.value is None or not _QUANTITY.fullmatch(figure.text) or figure.text.count(".") == 3:
            continue
        if _is_sure(figure, plain, ours) if figure.is_ambiguous else _follows(figure, ours, is_quantity):
            start, end = figure.start - number[0], figure.end - number[0]
            zero = "0" * figure.text.startswith(".")
            written = written[:start] + zero + rewritten(written[start:end], ours, theirs) + written[end:]
    return written


def lost_spans(text: str, translation: str, source: str = "", target: str = "") -> list[tuple[str, str]]:
    """The kind and text of each span that the translation lacks. A number may be written in any way."""
    if not (spans := list(find_spans(text, source))):
        return []
    numbers, theirs = [span for span in spans if span.kind == "number"], list(find_spans(translation, target))
    lost: Counter[tuple[str, str]] = Counter((span.kind, span.text) for span in spans if span.kind != "number")
    lost -= Counter((span.kind, span.text) for span in theirs)
    findings, _ = check_numbers(text, [(span.start, span.end) for span in numbers], translation, source, target)
    doubted = (span for span, own in zip(numbers, findings, strict=True) if own.repairs or not own.is_confirmed)
    return [*lost.elements(), *((span.kind, span.text) for span in doubted)]


def _follows(figure: Figure, conventions: Conventions, is_quantity: bool) -> bool:
    """Whether it is a quantity whose separators are the language's own."""
    separators = _DIGIT.sub("", figure.text)
    if len(set(separators)) == 2:
        return separators[-1] == conventions.decimal
    if len(separators) > 1:
        return separators[0] != conventions.decimal
    return separators == conventions.decimal and (is_quantity or figure.text[0] == ".")


def _is_sure(figure: Figure, text: str, conventions: Conventions) -> bool:
    """Whether 1,500 surely has the value that its language gives it. Many write thousands as English does."""
    if conventions.decimal not in figure.text:
        return True
    return is_measured(figure, text, conventions) and not figure.text.endswith(",000")


class _Side:
    def __init__(self, text: str, conventions: Conventions) -> None:
        self.text, self.conventions = plain_digits(text), conventions
        self.figures = figures_in(self.text, conventions)

    def figures_at(self, start: int, end: int) -> list[Figure]:
        first = bisect_right(self.figures, start, key=lambda figure: figure.end)
        return self.figures[first : bisect_left(self.figures, end, key=lambda figure: figure.start)]

    def in_parts(self, figures: list[Figure]) -> list[Figure]:
        return in_parts(figures, self.text, self.conventions)

    @cached_property
    def parts(self) -> list[Figure]:
        return self.in_parts(self.figures)

    @cached_property
    def folded(self) -> str:
        return folded(self.text)

    @cached_property
    def joined(self) -> str:
        return self.folded.replace(" ", "")

    def says(self, figure: Figure) -> bool:
        """Whether it has the other side's figure in words, as a month's name, or in Roman numerals."""
        readings = figure.amount, figure.value, *figure.guesses
        values = {int(own) for own in readings if own is not None and own == int(own)}  # Decimal's % fails at 29 digits
        if figure.magnitude > 1 and not self.has_magnitude(figure.magnitude):
            values = {int(figure.amount or 0)}
        if values & self._small_numbers or any(self.conventions.spells(self.joined, value) for value in values):
            return True
        return any(word in self.folded for word, size in self.conventions.magnitudes.items() if size in values)

    def has_magnitude(self, size: int) -> bool:
        """Or may have it, in a word that is not known."""
        words = self.conventions.magnitudes
        if size not in words.values() and 10**4 not in words.values():  # Bengali borrows million, and Chinese does not
            return True
        return any(word in self.folded for word, own in words.items() if own == size)

    @cached_property
    def _small_numbers(self) -> set[int]:
        roman = {10 * len(tens) + _ROMAN_UNITS.index(units) for tens, units in _ROMAN.findall(self.text)}
        return roman | self.conventions.numbers_in_words(self.folded)


class _Comparison:
    def __init__(self, text: str, translation: str, source: Conventions, target: Conventions) -> None:
        self._source, self._target = _Side(text, source), _Side(translation, target)
        self._used = bytearray(len(translation))  # the characters that stand for some number of the source
        self._ends = [figure.end for figure in self._source.figures]

    def findings(self, numbers: Sequence[Extent]) -> list[Finding]:
        source, target = self._source, self._target
        figures = [source.figures_at(*extent) for extent in numbers]
        found: dict[tuple[Figure, ...], Finding] = {}  # a sum such as 1万6700 is two numbers, but one figure
        pending = sorted(dict.fromkeys(map(tuple, filter(None, figures))), key=len, reverse=True)
        for search in (self._exactly, self._nearly):
            found |= {own: finding for own in pending if own not in found and (finding := search(list(own)))}
        loose = {own: self._loosely(list(own)) for own in pending if own not in found}
        has_surplus = bool(loose) and any(self._is_free(own) and not self._has_origin(own) for own in target.parts)
        found |= {own: Finding() if has_surplus else finding for own, finding in loose.items()}
        results = []
        for (start, end), own in zip(numbers, figures, strict=True):
            finding = found.get(tuple(own), Finding())
            if finding.is_confirmed and not self._has_signs(source.text[start:end], finding.place):
                finding = Finding(place=finding.place)
            results.append(finding)
        return results

    def has_invented(self) -> bool:
        known = {figure.value for figure in self._source.parts}
        return any(
            self._is_free(own) and not (own.value in known or self._has_origin(own)) for own in self._target.parts
        )

    def _exactly(self, figures: list[Figure]) -> Finding | None:
        if run := self._run(figures, self._target.figures, exactly=True):
            return Finding(True, run[0].start)
        digits = "".join(_DIGIT.findall(self._source.text, figures[0].start, figures[-1].end))
        if len(figures) > 1 and len(digits) >= _TELEPHONE_DIGITS:  # these may be grouped anew
            pattern = f"(?<![0-9]){'[ ()./-]{0,3}'.join(digits)}(?![0-9])"
            if (same := re.search(pattern, self._target.text)) and not self._used[same.start()]:
                self._use(*same.span())
                return Finding(True, same.start())
        return None

    def _nearly(self, figures: list[Figure]) -> Finding | None:
        source, target = self._source, self._target
        for ours, theirs in (
            (figures, target.figures),
            (figures, target.parts),
            (source.in_parts(figures), target.parts),
        ):
            if run := self._run(ours, theirs, exactly=False):
                return self._with_separators_mended(ours, run)
        return None

    def _with_separators_mended(self, figures: list[Figure], run: list[Figure]) -> Finding:
        source, target = self._source, self._target
        copied = [(a, b) for a, b in zip(figures, run, strict=True) if a.is_ambiguous and a.value != b.value]
        copied = [(ours, theirs) for ours, theirs in copied if ours.text == theirs.text]
        if not (copied and source.conventions.decimal and target.conventions.decimal):
            return Finding(True, run[0].start)
        if not all(_is_sure(ours, source.text, source.conventions) for ours, _ in copied):
            return Finding(False, run[0].start)
        is_decimal = source.conventions.decimal in copied[0][0].text
        separator = target.conventions.decimal if is_decimal else target.conventions.group
        return Finding(True, run[0].start, repairs={theirs.end - 4: separator for _, theirs in copied})

    def _loosely(self, figures: list[Figure]) -> Finding:
        """Each part by itself, in digits or in words. That counts only if no other number has appeared."""
        parts, places, absent = self._source.in_parts(figures), list[Figure](), 0
        for number, part in enumerate(parts):
            if run := self._run([part], self._target.parts, exactly=False):
                places += run
            elif self._is_name(figures) or not (self._target.says(part) or (number and part.text == "00")):
                absent += 1
        if absent:
            return Finding(is_omitted=not places and self._is_never_spelt(figures))
        places.sort(key=lambda figure: figure.start)
        gaps = [self._target.text[first.end : second.start] for first, second in pairwise(places)]
        is_date = len(parts) == 3 and sum(len(part.text) <= 2 for part in parts) >= 2
        is_jumbled = len(places) == len(parts) > 1 and (
            not any(map(str.strip, gaps)) or (len(parts) > 2 and not is_date)
        )
        return Finding(not is_jumbled, places[0].start if places else None)

    def _run(self, figures: list[Figure], among: list[Figure], exactly: bool) -> list[Figure]:
        """The first unused figures of the translation that are these, in their order. They are then used."""
        expected = bisect_left(self._ends, figures[0].end) * len(among) // len(self._ends)
        for first in range(max(0, expected - _REACH), min(expected + _REACH, len(among) - len(figures)) + 1):
            run = among[first : first + len(figures)]
            if all(self._is_free(b) and self._agree(a, b, exactly) for a, b in zip(figures, run, strict=True)):
                self._use(run[0].start, run[-1].end)
                return run
        return []

    def _agree(self, ours: Figure, theirs: Figure, exactly: bool) -> bool:
        if ours.amount is None or theirs.amount is None:
            return ours.text == theirs.text
        if ours.amount == theirs.amount or exactly:
            return ours.amount == theirs.amount
        if {ours.amount, *ours.guesses} & {theirs.amount, *theirs.guesses}:
            return True
        if ours.magnitude > 1 and (theirs.magnitude > 1 or not self._target.has_magnitude(ours.magnitude)):
            return ours.magnitude == theirs.magnitude and ours.text == theirs.text
        if ours.value == theirs.value or ours.text == theirs.text or self._is_english(ours, theirs):
            return True
        return bool(ours.in_metric_units or theirs.in_metric_units) and (
            ours.converts_to(theirs) or theirs.converts_to(ours)
        )

    def _is_english(self, ours: Figure, theirs: Figure) -> bool:
        """Whether the translation has read a doubtful 16,700 as English does."""
        is_doubtful = ours.is_ambiguous and not _is_sure(ours, self._source.text, self._source.conventions)
        return is_doubtful and "," in ours.text and Decimal(ours.text.replace(",", "")) == theirs.value

    def _has_origin(self, figure: Figure) -> bool:
        return not figure.value or self._source.says(figure)

    def _has_signs(self, number: str, place: int | None) -> bool:
        """Whether its minus, its percent or currency sign, and the letters of a name such as A4, are there too."""
        target = self._target
        before = target.text[max(0, (place or 0) - 2) : place or 0]
        if _NAME.match(number) and before[-1:].isascii():
            return number.lower() in target.joined or not before.isascii()
        lacks_minus = _NEGATIVE.match(number) and "-" not in before
        if lacks_minus and not any(word in target.folded for word in target.conventions.minus):
            return False
        lacking = (sign for sign in SIGN.findall(number) if sign not in target.text)
        return all(any(name in target.joined for name in target.conventions.names_of(sign)) for sign in lacking)

    def _is_never_spelt(self, figures: list[Figure]) -> bool:
        """Whether it is too exact to be paraphrased, and would have been recognised in words."""
        digits = "".join(_DIGIT.findall("".join(figure.text for figure in figures))).strip("0")
        is_aside = "(" in self._source.text[max(0, figures[0].start - 2) : figures[0].start]  # a converted unit
        is_decade = figures[0].text.endswith("0") and len(figures[0].text) == 4
        is_exact = len(digits) >= (3 if len(figures) == 1 else 5) and not is_decade  # and no "quarter past ten"
        around = self._source.text[max(0, figures[0].start - 1) : figures[-1].end + 2]
        has_sign = bool(SIGN.search(around)) and not ("%" in around and (figures[0].value or 0) % 25 == 0)  # "half"
        return (is_exact or has_sign or self._is_name(figures)) and self._target.conventions.can_spell and not is_aside

    def _is_name(self, figures: list[Figure]) -> bool:
        """Such as A4 or 1v1."""
        return bool(_IN_A_NAME.search(self._source.text, max(0, figures[0].start - 1), figures[-1].end))

    def _is_free(self, figure: Figure) -> bool:
        return not self._used[figure.start]

    def _use(self, start: int, end: int) -> None:
        self._used[start:end] = b"\1" * (end - start)
