"""Term consistency: whether a document's translation repeats a word where its reference does."""

from collections.abc import Sequence

import regex

_TERM = regex.compile(r"\p{L}{5,}")  # shorter words are mostly grammar


def term_consistency(lines: Sequence[str], references: Sequence[str], documents: Sequence[str | None]) -> float | None:
    """The share of a reference's repeated words that the translation has at both occurrences.

    Only those that it has at one occurrence or more count. None if there are none.
    """
    both = either = 0
    before: dict[tuple[str, str], bool] = {}
    for line, reference, document in zip(lines, references, documents, strict=True):
        words = set(_TERM.findall(line.lower()))
        for term in set(_TERM.findall(reference.lower())) if document else ():
            if (key := (document or "", term)) in before:
                both, either = both + (before[key] and term in words), either + (before[key] or term in words)
            before[key] = term in words
    return both / either if either else None
