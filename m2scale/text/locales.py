"""How a language writes numbers, from Unicode's CLDR. A language that CLDR lacks has no known conventions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import regex
from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol, get_group_symbol
from babel.units import format_unit
from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import RbnfError

from m2scale.data.vocabulary import UNSPACED
from m2scale.languages.codes import plain_language, script_of

IN_METRIC_UNITS = {
    "length-inch": (2.54, 25.4),
    "length-foot": (0.3048, 30.48),
    "length-yard": (0.9144,),
    "length-mile": (1.609,),
    "speed-mile-per-hour": (1.609,),
    "mass-pound": (0.4536, 453.6),
    "mass-ounce": (28.35,),
    "volume-gallon": (3.785, 4.546),
    "area-acre": (0.4047,),
}

_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_IGNORED = regex.compile(r"[\p{Cf}\u0300-\u036f\u064b-\u0652\u093c\u09bc\u0a3c]")  # accents, vowel points and nuktas
_GAPS = re.compile(r"[\s-]+")
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_WORD_START = regex.compile(rf"[{UNSPACED}]|(?<![\p{{L}}\p{{M}}])\p{{L}}")
_LETTERS = regex.compile(r"[\p{L}\p{M}]*")
_TABULATED = 100  # numbers up to this are looked up among each other, so that "sixty" is not taken for "six"
_LARGEST_SPELT = 10**15
_MEASURES = ("length", "mass", "volume", "duration", "digital", "speed", "area", "power", "energy", "temperature")


def folded(text: str) -> str:
    """Without case, accents or hyphens, for looking words up."""
    return _GAPS.sub(" ", unicodedata.normalize("NFC", _IGNORED.sub("", unicodedata.normalize("NFKD", text.lower()))))


def stem(word: str) -> str:
    """Without the letters that an inflection is likely to change."""
    return word if len(word) < 5 or _UNSPACED.match(word) else word[: -1 if len(word) < 7 else -2]


@lru_cache(maxsize=256)
def conventions_of(language: str) -> "Conventions":
    return Conventions(language)


class Conventions:
    """Each table is built when it is first needed. Its words are folded."""

    def __init__(self, language: str) -> None:
        self.language, self._locale = plain_language(language), _locale_of(language)
        self.decimal = get_decimal_symbol(self._locale) if self._locale else ""
        self.group = get_group_symbol(self._locale) if self._locale else ""
        self.percent_comes_first = bool(self._locale) and self._locale.percent_formats[None].pattern.startswith("%")

    @cached_property
    def magnitudes(self) -> dict[str, int]:
        """The stems of words such as million, lakh and 万."""
        words = dict[str, int]()
        for word, value, _ in sorted(self._compact("long"), key=lambda each: each[1]):
            if len(word) > 2 or not word.isascii():  # a language with no data inherits K, M and G
                words.setdefault(stem(word), value)
        if any(map(_UNSPACED.match, words)) or self.language == "ko":  # 3千万 is written, though CLDR has 3000万
            words |= {word[-1]: n for n in (100, 1000) for word in self.spellings(n) if len(word) <= 2}
        return words

    @cached_property
    def magnitude_comes_first(self) -> bool:
        return any(first for _, value, first in self._compact("long") if value == 10**6)

    @cached_property
    def abbreviated_magnitudes(self) -> dict[str, int]:
        """Such as M and Mrd, which may as well start another word."""
        return {"k": 10**3, "m": 10**6, "b": 10**9} | {word: value for word, value, _ in self._compact("short")}

    @cached_property
    def months(self) -> dict[str, int]:
        contexts = self._locale.months.values() if self._locale else ()
        tables = (own[width] for own in contexts for width in ("wide", "abbreviated"))
        names = ((folded(name).rstrip("."), n) for own in tables for n, name in own.items())
        return {stem(name): number for name, number in names if not any(map(str.isdigit, name))}

    @cached_property
    def units(self) -> set[str]:
        """The stems of units of measurement, and their symbols."""
        units = self._locale.unit_display_names.items() if self._locale else ()
        names = (own.get(width) for unit, own in units if unit.startswith(_MEASURES) for width in ("long", "short"))
        return {stem(folded(name)) for name in names if name and name.isalpha()} - {"in"}

    @cached_property
    def imperial_units(self) -> dict[str, str]:
        """CLDR's name for each of their words and symbols."""
        forms = product(IN_METRIC_UNITS, (1, 5), ("long", "short")) if self._locale else ()
        names = ((format_unit(n, unit, length, locale=self._locale), unit) for unit, n, length in forms)  # type: ignore[arg-type]
        return {words[0]: unit for name, unit in names if (words := _WORD.findall(folded(name))) and words[0] != "in"}

    @cached_property
    def minus(self) -> set[str]:
        return {own.replace(one, "").strip() for own in self.spellings(-1) for one in self.spellings(1) if one in own}

    @cached_property
    def plural_categories(self) -> set[str]:
        """Those that everyday whole numbers fall into."""
        return set(map(self._locale.plural_form, range(200))) if self._locale else set()

    def names_of(self, sign: str) -> set[str]:
        """The stems of the words for a percent or currency sign."""
        if sign == "%":
            names = [format_unit(n, "concentr-percent", locale=self._locale) for n in (1, 5) if self._locale]
            return {"percent", *(stem(word) for name in names if (word := "".join(_WORD.findall(folded(name)))))}
        codes = _currencies(sign, self._locale)
        names = [own.currencies.get(code, "") for own in (self._locale, _english()) if own for code in codes]
        words = [word for name in names for word in _WORD.findall(folded(name))]
        stems = {
            word[-2:] if _UNSPACED.match(word) else word[:4] for word in words if len(word) > 3 or not word.isascii()
        }
        return stems | {code.lower() for code in codes} | ({"元", "円"} if sign == "¥" else set())

    def is_month(self, word: str) -> bool:
        return word in self.months or stem(word) in self.months

    def spellings(self, number: int) -> set[str]:
        """In words, as a cardinal, an ordinal or a year, in every gender and case."""
        if self._speller and abs(number) < _LARGEST_SPELT:
            engine, rulesets = self._speller
            with suppress(RbnfError, ValueError, RecursionError):
                return set(map(folded, engine.format_number(number, ruleset_names=rulesets).text_by_ruleset.values()))
        return set()

    def numbers_in_words(self, text: str) -> set[int]:
        """The small numbers and the months that a folded text names."""
        return {value for table in (self._small_numbers, self._months) for value in _looked_up(text, table)}

    def spells(self, text: str, number: int) -> bool:
        """Whether a folded text, with its spaces removed, has this large number in words."""
        return number > _TABULATED and any(own in text for own in _joined_stems(self, number))

    @property
    def can_spell(self) -> bool:
        return self._speller is not None

    @cached_property
    def _months(self) -> dict[str, set[int]]:
        return {name: {number} for name, number in self.months.items()}

    @cached_property
    def _small_numbers(self) -> dict[str, set[int]]:
        table = defaultdict[str, set[int]](set)
        for number in range(_TABULATED + 1):
            for word in self.spellings(number):
                table[word].add(number)
                table[stem(word)].add(number)
        return dict(table)

    @cached_property
    def _speller(self) -> tuple[RbnfEngine, list[str]] | None:
        codes = (f"{self.language}_{self._locale.script}" if self._locale else "", self.language)
        if not (code := next((code for code in codes if code in RbnfEngine.get_supported_languages()), None)):
            return None
        try:
            engine = RbnfEngine.for_language(code)
        except ValueError:  # it cannot parse the rules of a few languages
            return None
        return engine, [name for name, own in engine.rulesets.items() if "spellout" in name and not own.is_private]

    def _compact(self, width: str) -> Iterator[tuple[str, int, bool]]:
        """Each word of CLDR's compact patterns, its value, and whether it stands before the digits."""
        forms = self._locale.compact_decimal_formats.get(width, {}) if self._locale else {}
        for size, pattern in (each for own in forms.values() for each in own.items()):
            before, zeros, after = re.split("(0+|$)", pattern.pattern.partition(";")[0].replace("'", ""), maxsplit=1)
            if zeros and bool(before.strip()) != bool(after.strip()):
                yield folded(before + after).strip(" ."), int(size) // 10 ** (len(zeros) - 1), bool(before.strip())


@lru_cache(maxsize=4096)  # spelling takes milliseconds, and every hypothesis of a beam asks for the same numbers
def _joined_stems(conventions: Conventions, number: int) -> frozenset[str]:
    return frozenset(stem(own.replace(" ", "")) for own in conventions.spellings(number))


def _locale_of(language: str) -> Any:
    plain, subtags = plain_language(language), re.split("[-_]", language)[1:]
    region = next((tag.upper() for tag in subtags if re.fullmatch(r"[A-Za-z]{2}|\d{3}", tag)), None)
    for parts in ((script_of(language), region), (None, region), (script_of(language), None), (None, None)):
        with suppress(UnknownLocaleError, ValueError):
            return Locale({"tl": "fil"}.get(plain, plain), script=parts[0], territory=parts[1]) if plain else None
    return None


@lru_cache(maxsize=1)
def _english() -> Locale:
    return Locale("en")


@lru_cache(maxsize=1024)
def _currencies(sign: str, locale: Locale | None) -> set[str]:
    symbols: Iterable[Mapping[str, str]] = (own.currency_symbols for own in (locale, _english()) if own)
    return {code for own in symbols for code, symbol in own.items() if symbol in (sign, f"CN{sign}")}


def _looked_up(text: str, table: Mapping[str, set[int]]) -> Iterator[int]:
    """The longest entry that starts each word. A short one must be nearly the whole word."""
    longest, done = max(map(len, table), default=0), 0
    for start in (found.start() for found in _WORD_START.finditer(text)):
        for end in range(min(start + longest, len(text)), start, -1) if start >= done else ():
            if (word := text[start:end]) in table:
                ending = found[0] if (found := _LETTERS.match(text, end)) else ""
                if len(word) > 3 or len(ending) < len(word) or not word.isascii():
                    yield from table[word]
                    done = end
                    break
