"""Chooses training rows to hold out, for the pairs of languages that have no validation text."""

from collections import Counter
from collections.abc import Collection, Sequence

from data_tools.corpora.estimates import CorpusSize
from m2scale.artifacts.run_config import HELD_OUT_ROWS
from m2scale.languages.direction import Direction, directions_among

_SMALLEST_STRIDE = 20  # so a small corpus gives up a twentieth at most
_FEWEST_ROWS = 10  # a loss over fewer says nothing


def held_out_rows(rows: int, limit: int) -> int:
    """How many of a pair's rows are held out."""
    return min(limit, rows // _SMALLEST_STRIDE) if rows >= _FEWEST_ROWS * _SMALLEST_STRIDE else 0


def held_out_lines(corpora: Sequence[CorpusSize], directions: Collection[Direction]) -> dict[int, str]:
    """A `lines` slice for each corpus, by its place, that gives validation rows to one of these directions.

    The rows are evenly spaced, so a pair's corpora contribute in proportion to their sizes.
    """
    served = [set(directions_among(corpus.languages)).intersection(directions) for corpus in corpora]
    rows = Counter[Direction]()
    for corpus, pairs in zip(corpora, served, strict=True):
        rows.update(dict.fromkeys(pairs, corpus.rows))
    slices = {}
    for place, (corpus, pairs) in enumerate(zip(corpora, served, strict=True)):
        if totals := [rows[pair] for pair in pairs if held_out_rows(rows[pair], HELD_OUT_ROWS)]:
            stride = max(_SMALLEST_STRIDE, min(totals) // HELD_OUT_ROWS)
            if corpus.rows >= stride:
                slices[place] = f"{stride // 2}::{stride}"
    return slices
