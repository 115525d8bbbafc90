"""Tells which language a text is in."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from m2scale.errors import UserError
from m2scale.languages.codes import plain_language
from m2scale.languages.length import letters

_MIN_IDENTIFIED_LENGTH = 20  # shorter text says too little about its language
_MIN_CONFIDENCE = 0.9
_MIN_JUDGED_LENGTH, _MIN_PLAUSIBLE = 10, 0.01
_MIN_NAMED = 0.5
_OTHER_PRIOR = 0.01  # before a text is seen, how likely any other language is, beside one that is asked about
_BYTE_TOKENS = 1.8  # tokens for each letter: an unknown letter takes at least two


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # its model takes a second to load

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def is_identifiable(language: str) -> bool:
    return plain_language(language) in map(plain_language, _identifier().nb_classes)


def require_identifiable(languages: list[str]) -> None:
    if unknown := [code for code in languages if not is_identifiable(code)]:
        raise UserError(
            f"data.clean.wrong_language cannot identify {', '.join(unknown)}. It knows languages by codes such as "
            "en, deu and pt-BR. Rename the language, or turn the setting off."
        )


def is_wrong_language(text: str, language: str) -> bool:
    """Whether the text is clearly in another language."""
    if letters(text) < _MIN_IDENTIFIED_LENGTH:
        return False
    found, confidence = _identifier().classify(text)
    return bool(plain_language(found) != plain_language(language) and confidence >= _MIN_CONFIDENCE)


def likeliest_language(text: str) -> str | None:
    """The text's language among all that the identifier knows, or None if it is in doubt."""
    found, confidence = _identifier().classify(text)
    return found if confidence >= _MIN_NAMED else None


def likely_languages(
    text: str, languages: list[str], count_tokens: Callable[[str, str], int]
) -> list[tuple[str, float]]:
    """Ranks `languages` by the probability that the text is in each. The rest of 1 is that of all other languages.

    If the identifier does not know them all, the language is the one whose vocabulary needs the fewest tokens, and
    it is another only if every vocabulary has to spell the text's letters out in bytes.
    """
    if all(map(is_identifiable, languages)):
        ranked = {plain_language(code): probability for code, probability in reversed(_identifier().rank(text))}
        weights = [float(ranked[plain_language(code)]) + 1e-30 for code in languages]
        total = sum(weights) + _OTHER_PRIOR * max(0.0, 1 - sum(weights))
    else:
        counts = [count_tokens(text, code) for code in languages]
        weights = [2.0 ** (min(counts) - count) for count in counts]
        best, bare = languages[counts.index(min(counts))], "".join(filter(str.isalpha, text))
        total = math.inf if count_tokens(bare, best) > _BYTE_TOKENS * len(bare) + 1 else sum(weights)
    ranking = sorted(zip(languages, weights, strict=True), key=lambda pair: -pair[1])
    return [(code, weight / total) for code, weight in ranking]


def wrong_language_share(outputs: Sequence[str], references: Sequence[str], language: str) -> float | None:
    """The off-target rate: the share of outputs not in the language, among those whose reference is.

    It is stricter than `is_wrong_language`: text that could be Czech or Slovak is still not German. None if unknown.
    """
    if not is_identifiable(language):
        return None
    judged = [
        not _is_plausible(output, language)
        for output, wanted in zip(outputs, references, strict=True)
        if min(letters(output), letters(wanted)) >= _MIN_JUDGED_LENGTH and _is_plausible(wanted, language)
    ]
    return fmean(judged) if judged else None


def _is_plausible(text: str, language: str) -> bool:
    wanted = plain_language(language)
    return (
        sum(probability for found, probability in _identifier().rank(text) if plain_language(found) == wanted)
        > _MIN_PLAUSIBLE
    )
