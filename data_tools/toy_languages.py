"""Small generated languages for the demo and the tests. They say the same things with other words in another order."""

import random
from collections.abc import Callable
from pathlib import Path

# Word order, and whether an adjective comes before its noun. The codes are from ISO 639's private-use range.
GRAMMARS = {"en": ("SVO", True), "qaa": ("SOV", True), "qab": ("VSO", False), "qac": ("OVS", False)}
_ENGLISH = {
    "noun": "cat dog bird horse child king farmer sailor fox wolf baker queen mouse goat poet doctor",
    "adjective": "old young small big red quiet happy brave tired clever",
    "verb": "sees follows helps finds calls likes paints feeds greets fears",
    "number": "one two three four five",
}
_SOUNDS = {"qaa": ("ktmn", "aiu"), "qab": ("bdrl", "eoa"), "qac": ("szvg", "yio")}

Meaning = dict[str, list[tuple[str, int]]]  # by role: (word class, which word)


def lexicon_of(language: str) -> dict[str, list[str]]:
    english = {kind: words.split() for kind, words in _ENGLISH.items()}
    if language == "en":
        return english
    consonants, vowels = _SOUNDS[language]
    syllables = [consonant + vowel for consonant in consonants for vowel in vowels]
    words = [first + second for first in syllables for second in syllables]
    random.Random(language).shuffle(words)
    return {kind: [words.pop() for _ in known] for kind, known in english.items()}


def _meaning(draw: random.Random) -> Meaning:
    def word(kind: str) -> tuple[str, int]:
        return kind, draw.randrange(len(_ENGLISH[kind].split()))

    def phrase() -> list[tuple[str, int]]:
        return [word(kind) for kind in ("number", "adjective") if draw.random() < 0.7] + [word("noun")]

    return {"S": phrase(), "V": [word("verb")], "O": phrase()}


def generate(count: int, seed: int) -> dict[str, list[str]]:
    """`count` sentences in every language, line-aligned."""
    draw = random.Random(seed)
    meanings = [_meaning(draw) for _ in range(count)]
    texts = {}
    for language, (order, adjective_first) in GRAMMARS.items():
        lexicon, step = lexicon_of(language), 1 if adjective_first else -1
        sentences = ([word for role in order for word in meaning[role][::step]] for meaning in meanings)
        texts[language] = [" ".join(lexicon[kind][index] for kind, index in words) for words in sentences]
    return texts


def write_corpora(
    folder: Path, languages: list[str], pairs: int, make: Callable[[int, int], dict[str, list[str]]] = generate
) -> dict[str, list[dict[str, dict[str, str]]]]:
    """English-centric training files that share no draw, and multi-way held-out ones. Returns the config's `data`."""

    def write(name: str, codes: list[str], count: int, seed: int) -> dict[str, dict[str, str]]:
        texts = make(count, seed)
        for code in codes:
            (folder / f"{name}.{code}").write_text("".join(f"{line}\n" for line in texts[code]))
        return {"files": {code: f"{name}.{code}" for code in codes}}

    folder.mkdir(parents=True, exist_ok=True)
    return {
        "train": [write(f"train.en-{code}", ["en", code], pairs, seed) for seed, code in enumerate(languages, start=2)],
        "valid": [write("valid", ["en", *languages], 100, seed=0)],
        "test": [write("test", ["en", *languages], 200, seed=1)],
    }
