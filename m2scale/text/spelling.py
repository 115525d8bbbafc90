"""Guesses what a mistyped word was meant to be. The pipeline takes a guess only if the model finds it much clearer."""

import re
from bisect import bisect

import regex

from m2scale.data.vocabulary import UNSPACED, Vocabulary
from m2scale.data.word_list import LONGEST_WORD, WORD
from m2scale.text.casing import capitalises_nouns
from m2scale.text.typos import SHORTEST_WORD

_SPACE = re.compile(r"(\s+)")  # what str.split takes for one
_UNSPACED = regex.compile(rf"[{UNSPACED}]")


def respelt(text: str, language: str, vocabulary: Vocabulary) -> str:
    """A word that training never saw gives way to the commonest that is one slip away, if that has fewer pieces."""
    ranks = vocabulary.word_ranks

    def meant(match: regex.Match[str]) -> str:
        word = match[0]
        if word in ranks or word.lower() in ranks or word.capitalize() in ranks or not _may_be_a_slip(word, language):
            return word
        guess = min(ranks.keys() & _neighbours(word, vocabulary), key=ranks.__getitem__, default=word)
        if guess == word[:-1] and word[-1] != word[-2]:  # more likely an inflection, and each guess costs a search
            return word
        return guess if guess != word and len(vocabulary.encode(guess)) < len(vocabulary.encode(word)) else word

    unknown = [chunk for chunk in text.split() if len(chunk) >= SHORTEST_WORD and chunk.rstrip(".,") not in ranks]
    changed = {chunk: new for chunk in unknown if ranks and (new := WORD.sub(meant, chunk)) != chunk}
    return "".join(changed.get(part) or part for part in _SPACE.split(text)) if changed else text


def _may_be_a_slip(word: str, language: str) -> bool:
    if not SHORTEST_WORD <= len(word) <= LONGEST_WORD or _UNSPACED.search(word):
        return False
    # In other languages, an unknown word with a capital is taken for a name.
    return word == word.lower() or (word.istitle() and capitalises_nouns(language))


def _neighbours(word: str, vocabulary: Vocabulary) -> list[str]:
    """The spellings one slip away, but for those whose start or end no known word has."""
    forwards, backwards = vocabulary.sorted_words
    last, kept = _known_start(word, forwards), _known_start(word[::-1], backwards)
    cuts = [(word[:place], word[place:]) for place in range(max(0, len(word) - kept - 2), last + 1)]
    # The gaps are for a letter to be added, or replaced.
    gaps = {(start, end) for start, rest in cuts for end in (rest, rest[1:]) if len(end) <= kept}
    alphabet = vocabulary.alphabet
    initials = alphabet.upper() if word.istitle() else alphabet
    return [
        *(start + rest[1:] for start, rest in cuts),
        *(start + rest[1:2] + rest[:1] + rest[2:] for start, rest in cuts),
        *[f"{start}{letter}{end}" for start, end in gaps for letter in (alphabet if start else initials)],
    ]


def _known_start(word: str, words: list[str]) -> int:
    """The length of the longest start that the word shares with any of the sorted `words`."""
    place, length = bisect(words, word), 0
    for other in words[max(0, place - 1) : place + 1]:
        while length < len(word) and other.startswith(word[: length + 1]):
            length += 1
    return length
