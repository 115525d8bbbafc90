"""Tells which language a text is in."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any

from m2scale.errors import UserError
from m2scale.languages.codes import plain_language
from m2scale.languages.length import letters

_MIN_IDENTIFIED_LENGTH = 20  # shorter text says too little about its language
_MIN_CONFIDENCE = 0.9


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # its model takes a second to load

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _identifiable(language: str) -> bool:
    return plain_language(language) in _identifier().nb_classes


def require_identifiable(languages: list[str]) -> None:
    if unknown := [code for code in languages if not _identifiable(code)]:
        raise UserError(
            f"data.clean.wrong_language cannot identify {', '.join(unknown)}. It knows languages by codes such as "
            "en, de and pt-BR. Rename the language, or turn the setting off."
        )


def is_foreign(text: str, language: str) -> bool:
    """Whether the text is clearly in another language."""
    if letters(text) < _MIN_IDENTIFIED_LENGTH:
        return False
    found, confidence = _identifier().classify(text)
    return bool(found != plain_language(language) and confidence >= _MIN_CONFIDENCE)


def wrong_language_share(outputs: Sequence[str], references: Sequence[str], language: str) -> float | None:
    """Outputs that are clearly in another language while their reference is not. None for an unknown language."""
    if not _identifiable(language):
        return None
    pairs = zip(outputs, references, strict=True)
    return fmean(is_foreign(output, language) and not is_foreign(wanted, language) for output, wanted in pairs)
