"""A translation with its score and its warnings, and how those of a line's sentences are joined."""

from typing import NamedTuple, Self

from m2scale.text.sentences import join_translations


class _Scored(NamedTuple):
    text: str
    score: float  # log-probability / length^penalty, summed over the line's sentences


class Translation(_Scored):
    """A pair of text and score. `warnings` is no part of the pair, so that callers can unpack it."""

    warnings: tuple[str, ...] = ()  # what could be neither confirmed nor safely repaired

    def __new__(cls, text: str, score: float, warnings: tuple[str, ...] = ()) -> Self:
        translation = super().__new__(cls, text, score)
        translation.warnings = warnings
        return translation


def best_joined(sentences: list[list[Translation]], count: int) -> list[Translation]:
    """The best ways to choose one translation for each sentence of a line."""
    if len(sentences) == 1:
        return sentences[0]
    scores, choices = [0.0], []  # for each sentence and each of the best ways so far: the way before, and its option
    for options in sentences:
        extended = [(score + option.score, way, option) for way, score in enumerate(scores) for option in options]
        choices.append(sorted(extended, key=lambda choice: -choice[0])[:count])
        scores = [score for score, _, _ in choices[-1]]
    joined = []
    for way, score in enumerate(scores):
        chosen = []
        for kept in reversed(choices):
            _, way, option = kept[way]
            chosen.append(option)
        chosen.reverse()
        warnings = tuple(warning for option in chosen for warning in option.warnings)
        joined.append(Translation(join_translations(option.text for option in chosen), score, warnings))
    return joined
