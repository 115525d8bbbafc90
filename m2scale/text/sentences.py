"""Where a line may be cut, and how its translations are joined."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
import regex
import sentencex

from m2scale.data.vocabulary import Vocabulary
from m2scale.languages.codes import plain_language

# These write ordinals as 2., so there a short number and a stop end no sentence.
_DOTTED_ORDINALS = set("bs cs da de et eu fi fo hr hu is lb lv nn no pl sk sl sr tr".split())  # noqa: SIM905
_INITIAL = regex.compile(r"(?<![\p{L}\p{N}'’°])\p{Lu}\.\s*$")
_ORDINAL = re.compile(r"(?<![\w.,:])\d{1,3}\.\s*$")
_LIST_NUMBER = re.compile(r"\s*\d{1,3}\.\s*")
# A quotation goes on into its sentence with a particle. The Burmese ၏ is a genitive far more often than a stop.
_GOES_ON = regex.compile(
    r"(?<=[」』）)”])(?:と(?!ころ[でが]|にかく|ても|もかく|きどき)|って|など|[のをがにもで](?!\p{Hiragana})|は(?!い))"
    r"|(?<=[？！?!])(?:と(?=[\p{Han}、])|って)"
    r"|(?<=[\"'”’」』] ?)(?:이?라(?:고|며|면서|는)|하(?:고|며|면서|는)|고|며|면서)(?!\p{Hangul}{2})(?![^\s,도는])"
    r"|(?<=၏\s*)"
)
_MAY_END_A_SENTENCE = regex.compile(r"[^\p{L}\p{M}\p{N} ,-]")
_WINDOW = 4000  # characters
_CLOSERS = "”’\"')"


def has_dotted_ordinals(language: str) -> bool:
    return plain_language(language) in _DOTTED_ORDINALS


def sentence_cuts(text: str, language: str) -> Iterator[int]:
    """Where each sentence but the first starts."""
    if not _MAY_END_A_SENTENCE.search(text, endpos=len(text) - 1):
        return
    code, start = plain_language(language), 0
    for found in _likely_starts(text, code):
        before = text[max(start, found - 12) : found]
        unfinished = _INITIAL.search(before) or (code in _DOTTED_ORDINALS and _ORDINAL.search(before))
        if not (unfinished or _GOES_ON.match(text, found) or _LIST_NUMBER.fullmatch(text, start, found)):
            yield (start := found)


def _likely_starts(text: str, code: str) -> Iterator[int]:
    """By sentencex, a window at a time, since its cost grows faster than the text."""
    first = 0
    while first < len(text):
        window, starts, end = text[first : first + _WINDOW], [], 0
        for sentence in filter(None, map(str.strip, sentencex.segment(code, window))):
            if (found := window.find(sentence, end)) >= 0:
                starts += [first + found] * bool(end)
                end = found + len(sentence)
        is_last = first + _WINDOW >= len(text)
        # Near the window's end a quotation may be cut short, so the next window reads that part again.
        starts = [start for start in starts if is_last or start <= first + _WINDOW * 3 // 4]
        yield from starts
        first = len(text) if is_last else starts[-1] if starts else first + _WINDOW // 2


def word_cuts(text: str, vocabulary: Vocabulary, limit: int) -> Iterator[int]:
    """Cuts that leave at most `limit` tokens together, between words where there are any."""
    tokens, first = vocabulary.encode(text), 0
    token_ends = vocabulary.non_space_bytes[tokens].cumsum()
    character_ends = np.cumsum([0 if character.isspace() else len(character.encode()) for character in text])
    while len(tokens) - first > limit:
        ends = range(first + limit, first + limit // 2, -1)
        first = next((end for end in ends if vocabulary.word_starts[tokens[end]]), first + limit)
        yield int(np.searchsorted(character_ends, token_ends[first - 1], side="right"))


def join_translations(texts: Iterable[str]) -> str:
    """With spaces, except after the full-width stops of Chinese and Japanese."""
    *others, last = [text for text in texts if text] or [""]
    return "".join(text if _ends_with_wide_stop(text) else f"{text} " for text in others) + last


def _ends_with_wide_stop(text: str) -> bool:
    last = (text.rstrip(_CLOSERS) or text)[-1]
    return unicodedata.east_asian_width(last) in "WF" and unicodedata.category(last).startswith("P")
