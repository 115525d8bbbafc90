"""What cleaning needs to know about each sentence: its hash, its length and its language."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from data_tools.parts import text_column
from data_tools.store import Result, Store
from m2scale.errors import UserError
from m2scale.tasks import plain_language
from m2scale.vocab import normalize

# One Han character says about as much as three Latin letters; a kana, Hangul or Ethiopic syllable as two.
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_SYLLABLES = re.compile("[\u1200-\u139f\u3040-\u30ff\uac00-\ud7af]")
_MIN_IDENTIFIED_LENGTH = 20  # shorter text says too little about its language
_MIN_CONFIDENCE = 0.9


def normalized_text(store: Store, part: str, language: str) -> list[str]:
    return [normalize(text) for text in store.table(part)[text_column(language)].to_pylist()]


def letters(text: str) -> int:
    """A length that is comparable between scripts, with or without spaces."""
    if text.isascii() or max(text) < "\u1200":
        return len(text)
    return len(text) + 2 * len(_HAN.findall(text)) + len(_SYLLABLES.findall(text))


def measure(store: Store, part: str, language: str, identify: bool) -> Result:
    texts = normalized_text(store, part, language)
    hashes = b"".join([hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts])
    columns = {
        "hash": np.frombuffer(hashes, np.uint64),
        "letters": pa.array(map(letters, texts), pa.int32(), size=len(texts)),
        "foreign": np.array([is_foreign(text, language) for text in texts] if identify else [False] * len(texts)),
    }
    return {"files": [store.put_table("measures", columns)]}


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
