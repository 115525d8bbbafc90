"""A translation with its score and its warnings, and how those of a line's sentences are joined."""

from typing import NamedTuple, Self

from m2scale.text.sentences import join_translations


class _Scored(NamedTuple):
    text: str
    score: float  # log-probability / length^penalty, summed over the line's sentences


class Joint(NamedTuple):
    """What a sentence's translation needs to be joined with the others of its line."""

    is_closed: bool = False  # it ends with the line's own white space or syntax, so no space is added
    numbered: str | None = None  # its text with the arguments numbered, as in %2$s
    is_reordered: bool = False  # so the whole line must number them


class Translation(_Scored):
    """A pair of text and score. `warnings` is no part of the pair, so that callers can unpack it."""

    warnings: tuple[str, ...] = ()  # what could be neither confirmed nor safely repaired
    joint = Joint()

    def __new__(cls, text: str, score: float, warnings: tuple[str, ...] = (), joint: Joint = joint) -> Self:
        translation = super().__new__(cls, text, score)
        translation.warnings, translation.joint = warnings, joint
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
        joined.append(_joined(chosen[::-1], score))
    return joined


def _joined(sentences: list[Translation], score: float) -> Translation:
    is_reordered, runs = any(each.joint.is_reordered for each in sentences), [list[str]()]
    for each in sentences:
        runs[-1].append((is_reordered and each.joint.numbered) or each.text)
        runs += [[]] * each.joint.is_closed
    warnings = tuple(warning for each in sentences for warning in each.warnings)
    return Translation("".join(map(join_translations, runs)), score, warnings)
