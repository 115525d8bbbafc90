"""Cuts a line into pieces that the model can take, and joins their translations."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator

import sentencex

from m2scale.data.vocabulary import Vocabulary, normalize
from m2scale.languages.codes import plain_language

log = logging.getLogger(__name__)

Segment = tuple[int, ...]


def segments_of(line: str, language: str, vocabulary: Vocabulary, limit: int) -> list[Segment]:
    """The line's sentences as tokens. A sentence over `limit` tokens is cut between words."""
    text = normalize(line)
    sentences = sentencex.segment(plain_language(language), text) if text else []
    encoded = [tokens for sentence in sentences if (tokens := vocabulary.encode(sentence))]
    pieces = [piece for tokens in encoded for piece in _cut(tokens, vocabulary, limit)]
    if len(pieces) > len(encoded):
        log.warning(
            "A sentence is longer than the %d tokens that the model was trained on, so its line is translated in %d "
            "pieces: %.40s…",
            *(limit, len(pieces), text),
            extra={"kind": "A sentence is longer than the model was trained on"},
        )
    return pieces


def _cut(tokens: list[int], vocabulary: Vocabulary, limit: int) -> Iterator[Segment]:
    first = 0
    while len(tokens) - first > limit:
        ends = range(first + limit, first + limit // 2, -1)
        end = next((end for end in ends if vocabulary.word_starts[tokens[end]]), first + limit)
        yield tuple(tokens[first:end])
        first = end
    yield tuple(tokens[first:])


def join_translations(texts: Iterable[str]) -> str:
    """With spaces, except after the full-width stops of Chinese and Japanese."""
    parts = (text if _ends_with_wide_stop(text) else f"{text} " for text in texts if text)
    return "".join(parts).rstrip()


def _ends_with_wide_stop(text: str) -> bool:
    return unicodedata.east_asian_width(text[-1]) in "WF" and unicodedata.category(text[-1]).startswith("P")
