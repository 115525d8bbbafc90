"""Finds translations that leave out a whole sentence of their source."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise

from sacrebleu.metrics import CHRF

from m2scale.languages.direction import Direction
from m2scale.languages.length import letters
from m2scale.text.sentences import sentence_cuts

_RECALL = CHRF(beta=100, lowercase=True)  # so high a beta leaves only recall
_MIN_RECALL, _MIN_LENGTH_SHARE = 50, 0.8


def rows_that_lost_a_sentence(
    sources: Sequence[str], translations: Sequence[str], pair: Direction, translate: Callable[[list[str]], list[str]]
) -> set[int]:
    """The numbers of the rows whose translation has fewer sentences than its source, and lacks one's content.

    The count alone proves nothing: sentences may be merged, an abbreviation may pass for an end, and Thai marks no
    ends. So `translate` gets such a source's sentences one by one, and each result must be found in the translation.
    """
    suspects = {}
    for row, (source, translation) in enumerate(zip(sources, translations, strict=True)):
        sentences = _sentences(source, pair.source) if translation else []
        if len(sentences) > 1 and len(_sentences(translation, pair.target)) < len(sentences):
            suspects[row] = sentences
    if not suspects:
        return set()
    parts = iter(translate([sentence for sentences in suspects.values() for sentence in sentences]))
    return {row for row, split in suspects.items() if not _covers(translations[row], list(islice(parts, len(split))))}


def _sentences(text: str, language: str) -> list[str]:
    return [text[start:end].strip() for start, end in pairwise([0, *sentence_cuts(text, language), len(text)])]


def _covers(translation: str, parts: list[str]) -> bool:
    """Whether a translation has all these parts. Its length counts too, since a repeated part is found once."""
    long_enough = letters(translation) >= _MIN_LENGTH_SHARE * sum(map(letters, parts))
    return long_enough and all(_RECALL.sentence_score(translation, [part]).score >= _MIN_RECALL for part in parts)
