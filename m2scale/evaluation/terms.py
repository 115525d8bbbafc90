"""Whether a document's translation keeps to one word where its reference does."""

from collections.abc import Sequence

import regex

_TERM = regex.compile(r"\p{L}{5,}")  # shorter words are mostly grammar


def term_consistency(lines: Sequence[str], references: Sequence[str], documents: Sequence[str | None]) -> float | None:
    """Each time that a document's reference uses a word again, the translation may have it there and the time before.

    This is the share of both among either; None if there is neither.
    """
    both = either = 0
    before: dict[tuple[str, str], bool] = {}
    for line, reference, document in zip(lines, references, documents, strict=True):
        written = set(_TERM.findall(line.lower()))
        for term in set(_TERM.findall(reference.lower())) if document else ():
            if (key := (document or "", term)) in before:
                both, either = both + (before[key] and term in written), either + (before[key] or term in written)
            before[key] = term in written
    return both / either if either else None
