"""Reads the numbers that a text writes in digits, in any script, by the conventions of its language."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

import regex

from m2scale.text.locales import IN_METRIC_UNITS, Conventions, folded, stem

DIGIT = re.compile(r"\d")
SIGN = regex.compile(r"[%\p{Sc}]")

_VARIANTS = str.maketrans("٫٬．：’％٪−–＄￥￡\xa0\u202f\u2009", ".'.:'%%--$¥£   ")
_RUN = re.compile(r"[0-9]{1,40}")
_FIGURE = re.compile(
    r"(?:(?<![^\s($€£+-])\.)?(?:[0-9]{1,3}(?: [0-9]{3}){1,6}(?![0-9])|[0-9]{1,40})"
    r"(?:(?:[.,']|，(?=[0-9]{3}))[0-9]{1,40}){0,9}"
)
_GROUPED = re.compile(
    r"([1-9][0-9]{0,2}(?P<group>[.,' ，])(?:[0-9]{2,3}(?P=group))*[0-9]{3})(?:(?!(?P=group))[.,]([0-9]+))?"
)
_DECIMAL = re.compile(r"([0-9]*)(?:[.,]([0-9]+))?")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_NEXT_WORD = regex.compile(r" ?([\p{L}\p{M}]+)")
_TIME_OR_DAY = re.compile(r"[0-3]?[0-9](?:\.[0-5]?|,[0-5])[0-9]")
_HALF_OF_DAY = re.compile(r"(?:[:.][0-5][0-9])? ?([apAP])\.? ?[mM]\b")
_HOUR = re.compile(r"[:.][0-5][0-9]| ?(?:h|uhr|uur|ч|[时時点點시])", re.IGNORECASE)
_BETWEEN_TERMS = regex.compile(r"([\p{Han}\p{Hangul}]{1,2} ?)| ?[\p{L}\p{M}]+ ")
_UNIT = regex.compile(r"(?:(?:-| \p{L}{1,4} )[0-9.,]{1,6})?[ -]?([\p{L}\p{M}°℉]+)")  # that of a range's end counts too
_FAHRENHEIT = re.compile(r"° ?F|℉|\w+ Fahrenheit")
_ROUNDING = 0.08
_CONTEXT = 24  # characters around a figure in which its magnitude may stand


@dataclass(eq=False)
class Figure:
    """Digits with their separators. `value` is None for a date, a version or a list, which has only its parts."""

    start: int
    end: int
    text: str  # in ASCII
    value: Decimal | None
    magnitude: int = 1  # of the word that goes with it, such as million
    guesses: set[Decimal] = field(default_factory=set)  # what it may also stand for: 19 for 7 pm, or 80 for the 1980s
    in_metric_units: list[tuple[float, float]] = field(default_factory=list)  # with the rounding that is allowed

    def converts_to(self, other: "Figure") -> bool:
        """As 10 inches does to 25 cm, and 80 °F to 27 °C."""
        amount = math.nan if other.in_metric_units or other.amount is None else float(other.amount)
        return any(abs(amount - metric) <= rounding for metric, rounding in self.in_metric_units)

    @property
    def amount(self) -> Decimal | None:
        return None if self.value is None else self.value * self.magnitude

    @property
    def is_ambiguous(self) -> bool:
        """Whether its value depends on the language, as that of 1,500 does."""
        return bool(_AMBIGUOUS.fullmatch(self.text))


def plain_digits(text: str) -> str:
    """With ASCII's digits, separators and signs. Every character keeps its place."""
    if text.isascii():
        return text
    return DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), text).translate(_VARIANTS)


def figures_in(text: str, conventions: Conventions) -> list[Figure]:
    """Of a text with plain digits."""
    figures = [Figure(*found.span(), found[0], _value(found[0], conventions)) for found in _FIGURE.finditer(text)]
    for figure in figures:
        _read_magnitude(figure, text, conventions)
        _guess_time(figure, text, conventions)
        figure.in_metric_units = _in_metric_units(figure, text, conventions)
    for first, second in pairwise(figures):
        if first.value and second.value and second.start - first.end < 8:
            first.guesses.add(first.value * second.magnitude)  # 2 to 3 million
            if len(first.text) == 4 and len(second.text) == 2 and text[first.end : second.start] in ("-", "/"):
                second.guesses.add(first.value // 100 * 100 + second.value)  # 1950-53
    return _summed(figures, text)


def in_parts(figures: Iterable[Figure], text: str, conventions: Conventions) -> list[Figure]:
    """With those that may be a date, a time or a list cut at their separators."""
    parts = []
    for figure in figures:
        if figure.value is None or (figure.magnitude == 1 and _TIME_OR_DAY.fullmatch(figure.text)):
            for run in _RUN.finditer(text, figure.start, figure.end):
                parts.append(Figure(*run.span(), run[0], Decimal(run[0])))
                _guess_time(parts[-1], text, conventions)
        else:
            parts.append(figure)
    return parts


def is_measured(figure: Figure, text: str, conventions: Conventions) -> bool:
    """Whether a unit, a magnitude or a percent sign shows it to be a quantity, and not a version or a section."""
    if figure.magnitude > 1 or text[figure.end : figure.end + 2].lstrip()[:1] in ("%", "°"):
        return True
    word = folded(found[1]) if (found := _NEXT_WORD.match(text, figure.end)) else ""
    return word in conventions.units or any(
        len(own) > 3 and own in conventions.units for own in (stem(word), word[:-1])
    )


def rewritten(number: str, source: Conventions, target: Conventions) -> str:
    """With the target's separators in place of the source's."""
    swapped = {source.decimal: target.decimal, "," if source.decimal == "." else ".": target.group}
    return "".join(swapped.get(character, character) for character in number)


def _value(text: str, conventions: Conventions) -> Decimal | None:
    ambiguous = _AMBIGUOUS.fullmatch(text)
    if (grouped := _GROUPED.fullmatch(text)) and not (ambiguous and ambiguous[1] == conventions.decimal):
        return Decimal(f"{grouped[1].replace(grouped['group'], '')}.{grouped[3] or 0}")
    return Decimal(f"{plain[1] or 0}.{plain[2] or 0}") if (plain := _DECIMAL.fullmatch(text)) else None


def _read_magnitude(figure: Figure, text: str, conventions: Conventions) -> None:
    if figure.value is None:
        return
    rest = after = folded(text[figure.end : figure.end + _CONTEXT]).lstrip()
    words = conventions.magnitudes
    while word := max(filter(rest.startswith, words), key=len, default=""):  # several, as in 3千万
        rest = rest[len(word) :]
        if len(word) < 5 and word.isascii() and rest[:1].isalpha():  # Spanish mil, or militares
            figure.guesses.add(figure.value * words[word])
            break
        figure.magnitude, rest = figure.magnitude * words[word], rest.lstrip()
    if figure.magnitude == 1 and conventions.magnitude_comes_first:
        before = " ".join(folded(text[max(0, figure.start - _CONTEXT) : figure.start]).split()[-1:])
        figure.magnitude = words.get(max((word for word in words if word in before), key=len, default=""), 1)
    if figure.magnitude == 1:
        short = conventions.abbreviated_magnitudes
        figure.guesses |= {figure.value * size for word, size in short.items() if after.startswith(word)}


def _in_metric_units(figure: Figure, text: str, conventions: Conventions) -> list[tuple[float, float]]:
    if not (figure.amount and (unit := _UNIT.match(text, figure.end))):
        return []
    amount = float(figure.amount)
    if _FAHRENHEIT.match(text, unit.start(1)):
        return [((amount - 32) / 1.8, 1.0)]
    factors = IN_METRIC_UNITS.get(conventions.imperial_units.get(folded(unit[1]), ""), ())
    return [(amount * factor, amount * factor * _ROUNDING) for factor in factors]


def _guess_time(figure: Figure, text: str, conventions: Conventions) -> None:
    if not (value := figure.value):
        return
    if value <= 12 and (half := _HALF_OF_DAY.match(text, figure.end)):
        figure.guesses.add(value % 12 + 12 * (half[1] in "pP"))
    if 12 < value <= 24 and _HOUR.match(text, figure.end):
        figure.guesses.add(value - 12)
    if 1900 < value < 2000 and value % 10 == 0:
        figure.guesses.add(value % 100)
    if conventions.language == "th" and 2300 < value < 2700:  # the Buddhist era
        figure.guesses.add(value - 543)


def _summed(figures: list[Figure], text: str) -> list[Figure]:
    """One figure for each sum such as 1億2千500万, or 2 crore 40 lakh."""
    groups: list[list[Figure]] = []
    for figure in figures:
        if groups and _continues(groups[-1][-1], figure, text):
            groups[-1].append(figure)
        else:
            groups.append([figure])
    return [group[0] if len(group) == 1 else _sum_of(group, text) for group in groups]


def _continues(last: Figure, figure: Figure, text: str) -> bool:
    if not (figure.value and figure.value < last.magnitude and last.magnitude not in (1, figure.magnitude)):
        return False
    between = _BETWEEN_TERMS.fullmatch(text, last.end, figure.start)
    return bool(between and (between[1] or 1 < figure.magnitude < last.magnitude))


def _sum_of(group: list[Figure], text: str) -> Figure:
    terms: list[tuple[Decimal, int]] = []
    for figure in group:
        value = figure.value or Decimal(0)
        while terms and terms[-1][1] < figure.magnitude:
            value += terms.pop()[0]
        terms.append((value * figure.magnitude, figure.magnitude))
    start, end = group[0].start, group[-1].end
    return Figure(start, end, text[start:end], sum((amount for amount, _ in terms), Decimal(0)))
