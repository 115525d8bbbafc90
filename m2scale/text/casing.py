"""A sentence in capitals, in Title Case or in German with no capital is given to a model as it is usually written.

The vocabulary knows how that is: the usual form of a word takes the fewest and the commonest pieces.
"""

from typing import Literal

import regex

from m2scale.data.vocabulary import Vocabulary
from m2scale.languages.codes import plain_language

Case = Literal["capitals", "title", "lower"]

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_OPENING_WORD = regex.compile(r"(?<![\p{L}\p{M}'’-])\p{L}[\p{L}\p{M}]*")
_CHUNK = regex.compile(r"\S+")
_MENU_STEP = regex.compile(r"\s[-–>→▸]\s")
_FEWEST_TO_TELL = 3
_LOW_IN_TITLES = set("a an and as at but by for from in into nor of on or the to with".split())  # noqa: SIM905
_LONGEST_CHUNK = 100


def capitalises_nouns(language: str) -> bool:
    return plain_language(language) in ("de", "lb")


def case_of(text: str, language: str) -> Case | None:
    if text.replace("ß", "").isupper():
        return "capitals" if sum(map(str.isupper, text)) > 1 else None
    words = [word for word in _OPENING_WORD.findall(text) if word not in _LOW_IN_TITLES]
    if len(words) < _FEWEST_TO_TELL:
        return None
    if text.islower() and capitalises_nouns(language):
        return "lower"
    if len(_MENU_STEP.findall(text)) > 1:  # "Choose Insert - Field - Page Number" has the capitals of its names
        return None
    return "title" if all(word[0].isupper() for word in words) else None


def usual_case(text: str, case: Case, vocabulary: Vocabulary, opens_sentence: bool) -> str:
    def cost(candidate: str) -> tuple[int, int]:
        tokens = vocabulary.encode(candidate)
        return len(tokens), 0 if case == "lower" else sum(tokens)  # in doubt, "sie" stays as it was typed

    def respelt(chunk: regex.Match[str]) -> str:
        done, place = "", 0
        for word in _WORD.finditer(chunk[0][:_LONGEST_CHUNK]):
            done, place = done + chunk[0][place : word.start()], word.end()
            done = min((done + form for form in _forms(word[0], case)), key=cost)
        return done + chunk[0][place:]

    text = _CHUNK.sub(respelt, text)
    if opens_sentence and case != "lower" and (first := _WORD.search(text)) and _knows(first[0][0].upper(), vocabulary):
        return text[: first.start()] + first[0][0].upper() + text[first.start() + 1 :]
    return text


def in_capitals(text: str) -> str:
    return text.replace("ß", "ẞ").upper()  # SS would be another word, as in Maße and Masse


def _forms(word: str, case: Case) -> list[str]:
    if case == "title" and not word.istitle():
        return [word]
    lows = dict.fromkeys([word.lower(), word.lower().replace("ss", "ß") if case == "capitals" else word.lower()])
    return [*lows, *(low.capitalize() for low in lows), word]


def _knows(letter: str, vocabulary: Vocabulary) -> bool:
    """Text in lower case leaves a vocabulary with no capitals."""
    return bool(vocabulary.lettered[vocabulary.encode(letter)].all())
