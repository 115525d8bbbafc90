"""Noise for test sources: changes of case, and typos."""

from collections.abc import Callable, Sequence

import numpy as np
import regex

from m2scale.data.word_list import WORD
from m2scale.text.casing import in_capitals, in_lower_case, in_title_case
from m2scale.text.typos import SHORTEST_WORD, misspelt

_WORDS_TO_A_TYPO = 5


def with_typos(lines: Sequence[str]) -> list[str]:
    """The lines with a typo in every fifth word that is long enough. The typos are deterministic."""
    random, seen = np.random.default_rng(0), 0
    letters = "".join(WORD.findall(" ".join(lines[:200]).lower())) or "e"

    def typed(word: regex.Match[str]) -> str:
        nonlocal seen
        seen += len(word[0]) >= SHORTEST_WORD
        is_hit = len(word[0]) >= SHORTEST_WORD and seen % _WORDS_TO_A_TYPO == 0
        return misspelt(word[0], letters, random.random(3)) if is_hit else word[0]

    return [WORD.sub(typed, line) for line in lines]


NOISES: dict[str, Callable[[Sequence[str], str], list[str]]] = {  # from the lines and their language
    "capitals": lambda lines, language: [in_capitals(line, language) for line in lines],
    "title_case": lambda lines, language: [in_title_case(line, language) for line in lines],
    "lower_case": lambda lines, language: [in_lower_case(line, language) for line in lines],
    "typos": lambda lines, _: with_typos(lines),
}
