"""A sentence in capitals, in Title Case or in German with no capital is given to a model as it is usually written.

The vocabulary knows how that is: the usual form of a word takes the fewest and the commonest pieces.
"""

import unicodedata
from typing import Literal

import regex

from m2scale.data.vocabulary import Vocabulary
from m2scale.languages.codes import plain_language

Case = Literal["capitals", "title", "lower"]

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_OPENING_WORD = regex.compile(r"(?<![\p{L}\p{M}'’-])\p{L}[\p{L}\p{M}]*")
_CASELESS = regex.compile(r"[\p{Lo}--\p{Latin}]", regex.V1)
_GREEK_ACCENT = regex.compile(r"(?<=\p{Greek}\p{M}*)[\u0301\u0313\u0314\u0342]")
_GEORGIAN_CAPITAL = regex.compile(r"[\u1c90-\u1cbf]+")
_CHUNK = regex.compile(r"\S+")
_MENU_STEP = regex.compile(r"\s[-–>→▸]\s")
_FEWEST_TO_TELL = 3
_LOW_IN_TITLES = set("a an and as at but by for from in into nor of on or the to with".split())  # noqa: SIM905
_LONGEST_CHUNK = 100


def capitalises_nouns(language: str) -> bool:
    return plain_language(language) in ("de", "lb")


def case_of(text: str, language: str) -> Case | None:
    if text.replace("ß", "").isupper():
        if _CASELESS.search(text):  # an acronym among Chinese or Arabic words
            return None
        return "capitals" if sum(map(str.isupper, text)) > 1 else None
    if text.islower():
        return "lower" if capitalises_nouns(language) and len(_telling_words(text)) >= _FEWEST_TO_TELL else None
    if any(word.isalpha() and word.islower() and word not in _LOW_IN_TITLES for word in text.split()):
        return None
    if len(words := _telling_words(text)) < _FEWEST_TO_TELL:
        return None
    if len(_MENU_STEP.findall(text)) > 1:  # "Choose Insert - Field - Page Number" has the capitals of its names
        return None
    return "title" if all(word[0].isupper() for word in words) else None


def usual_case(text: str, case: Case, language: str, vocabulary: Vocabulary, opens_sentence: bool) -> str:
    def cost(candidate: str) -> tuple[int, int]:
        tokens = vocabulary.encode(candidate)
        return len(tokens), 0 if case == "lower" else sum(tokens)  # in doubt, "sie" stays as it was typed

    def respelt(chunk: regex.Match[str]) -> str:
        done, place = "", 0
        for word in _WORD.finditer(chunk[0][:_LONGEST_CHUNK]):
            done, place = done + chunk[0][place : word.start()], word.end()
            done = min((done + form for form in _forms(word[0], case, language)), key=cost)
        return done + chunk[0][place:]

    text = _CHUNK.sub(respelt, text)
    if opens_sentence and case != "lower" and (first := _WORD.search(text)):
        capital = _upper(first[0][0], language)
        return text[: first.start()] + capital + text[first.start() + 1 :] if _knows(capital, vocabulary) else text
    return text


def in_capitals(text: str, language: str = "") -> str:
    """Greek capitals have no accents, and Georgian text has no capitals."""
    text = _upper(text.replace("ß", "ẞ"), language)  # SS would be another word, as in Maße and Masse
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", _GREEK_ACCENT.sub("", unicodedata.normalize("NFD", text)))
    return _GEORGIAN_CAPITAL.sub(lambda word: word[0].lower(), text)


def in_title_case(text: str, language: str = "") -> str:
    return " ".join(_upper(word[:1], language) + word[1:] for word in text.split())


def in_lower_case(text: str, language: str = "") -> str:
    return (text.replace("I", "ı") if _has_dotless_i(language) else text).replace("İ", "i").lower()


def _upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if _has_dotless_i(language) else text).upper()


def _has_dotless_i(language: str) -> bool:
    return plain_language(language) in ("tr", "az", "crh", "gag")


def _telling_words(text: str) -> list[str]:
    return [word for word in _OPENING_WORD.findall(text) if word not in _LOW_IN_TITLES]


def _forms(word: str, case: Case, language: str) -> list[str]:
    if case == "title" and not word.istitle():
        return [word]
    low = in_lower_case(word, language)
    lows = dict.fromkeys([low, low.replace("ss", "ß") if case == "capitals" else low])
    return [*lows, *(_upper(low[0], language).title() + low[1:] for low in lows), word]


def _knows(letter: str, vocabulary: Vocabulary) -> bool:
    """Text in lower case leaves a vocabulary with no capitals."""
    return bool(vocabulary.is_alphabetic[vocabulary.encode(letter)].all())
