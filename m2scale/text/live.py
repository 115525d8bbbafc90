"""Text that comes a word at a time: its words, and where its sentences end without a look ahead."""

import regex

from m2scale.data.vocabulary import UNSPACED
from m2scale.text.items import clean
from m2scale.text.sentences import sentence_cuts

_WORD = regex.compile(rf"\s*(?:[{UNSPACED}]\p{{M}}*\p{{Po}}*|[^\s{UNSPACED}]+)")
_UNSPACED_EDGES = regex.compile(rf"[{UNSPACED}\u3000-\u303f\uff00-\uffef]{{2}}")
_STOP = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\p{Pi}\"']*$")


def words_of(text: str) -> list[str]:
    """Each with the space before it. In a script with no spaces, every letter is a word."""
    return _WORD.findall(" ".join(clean(text).split()))


def spaced_after(before: str, word: str) -> str:
    """The first word of a new piece of text, as it follows the last."""
    return word if not before or _UNSPACED_EDGES.fullmatch(before[-1] + word[:1]) else f" {word}"


def ends_sentence(text: str, language: str) -> bool:
    """Whether it would, if a capital came next."""
    return bool(_STOP.search(text)) and any(cut >= len(text) for cut in sentence_cuts(f"{text} Abc", language))
