"""Guesses what a mistyped word was meant to be. The pipeline takes a guess only if the model finds it much clearer."""

import regex

from m2scale.data.vocabulary import UNSPACED, Vocabulary
from m2scale.data.word_list import LONGEST_WORD, WORD
from m2scale.text.casing import capitalises_nouns
from m2scale.text.typos import SHORTEST_WORD

_UNSPACED = regex.compile(rf"[{UNSPACED}]")


def respelt(text: str, language: str, vocabulary: Vocabulary) -> str:
    """A word that training never saw gives way to the commonest that is one slip away, if that has fewer pieces."""
    ranks = vocabulary.word_ranks

    def meant(match: regex.Match[str]) -> str:
        word = match[0]
        if word in ranks or word.lower() in ranks or word.capitalize() in ranks or not _may_be_a_slip(word, language):
            return word
        guess = min(ranks.keys() & _neighbours(word, vocabulary.alphabet), key=ranks.__getitem__, default=word)
        if guess == word[:-1] and word[-1] != word[-2]:  # more likely an inflection, and each guess costs a search
            return word
        return guess if len(vocabulary.encode(guess)) < len(vocabulary.encode(word)) else word

    is_known = all(word in ranks or len(word) < SHORTEST_WORD for word in text.rstrip(".").split())
    return WORD.sub(meant, text) if ranks and not is_known else text


def _may_be_a_slip(word: str, language: str) -> bool:
    if not SHORTEST_WORD <= len(word) <= LONGEST_WORD or _UNSPACED.search(word):
        return False
    # In other languages, an unknown word with a capital is taken for a name.
    return word == word.lower() or (word.istitle() and capitalises_nouns(language))


def _neighbours(word: str, alphabet: str) -> list[str]:
    cuts = [(word[:place], word[place:]) for place in range(len(word) + 1)]
    gaps = [*cuts[1:], *((start, rest[1:]) for start, rest in cuts[1:-1])]  # for a letter to be added, or replaced
    initials = alphabet.upper() if word.istitle() else alphabet
    return [
        *(start + rest[1:] for start, rest in cuts),
        *(start + rest[1:2] + rest[:1] + rest[2:] for start, rest in cuts),
        *[letter + rest for rest in (word, word[1:]) for letter in initials],
        *[f"{start}{letter}{rest}" for start, rest in gaps for letter in alphabet],
    ]
