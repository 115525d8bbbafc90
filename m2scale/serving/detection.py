"""Detects the language of a request's text, and notices when the model does not have it."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from m2scale.languages.codes import language_name
from m2scale.languages.identify import likeliest_language, likely_languages
from m2scale.text.items import without_tags

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 2000, 200
_MIN_SUPPORTED = 0.01  # the chance that the text is in any of the model's languages
_MIN_CLEAR = 0.9
_NOT_PROSE = re.compile(r"[\d/\\@{}%_=<>]")


class Detection(NamedTuple):
    ranking: list[tuple[str, float]]  # the model's languages with their probabilities, the likeliest first
    unsupported: str | None  # the text's language, if it is clearly none of those

    @property
    def language(self) -> str:
        return self.ranking[0][0]

    @property
    def is_clear(self) -> bool:
        return bool(self.unsupported) or self.ranking[0][1] >= _MIN_CLEAR

    @property
    def refusal(self) -> str:
        name = "" if self.unsupported == "und" else f" (it looks like {language_name(self.unsupported or '')})"
        return f"The text's language is not supported{name}. If that is wrong, name the source language."

    def as_json(self) -> list[dict[str, Any]]:
        return [{"confidence": round(100 * chance, 1), "language": code} for code, chance in self.ranking]


def sample_of(lines: Iterable[str]) -> str:
    """The first words of a text, without the tags, addresses and placeholders that belong to no language."""
    start = " ".join(line[:_SAMPLE_CHARACTERS] for line in islice(filter(str.strip, lines), _SAMPLE_LINES))
    words = without_tags(start[: 2 * _SAMPLE_CHARACTERS]).split()
    sample = " ".join(word for word in words if not (word.isascii() and _NOT_PROSE.search(word)))[:_SAMPLE_CHARACTERS]
    return sample.lower() if sample.isupper() else sample


def detect(sample: str, languages: list[str], count_tokens: Callable[[str, str], int]) -> Detection:
    """`count_tokens(text, language)` gives the text's length in that language's vocabulary."""
    ranking = likely_languages(sample, languages, count_tokens)
    if sum(chance for _, chance in ranking) >= _MIN_SUPPORTED or not any(map(str.isalpha, sample)):
        return Detection(ranking, None)
    return Detection(ranking, likeliest_language(sample) or "und")
