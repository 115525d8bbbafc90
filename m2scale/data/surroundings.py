"""The names of what surrounds a sentence: its neighbours in a document, on both sides of the pair, and its picture."""

from collections.abc import Mapping, Sequence

import numpy as np

from m2scale.config.pack import PICTURE
from m2scale.data.sentences import Sentences

SOURCE, TARGET = "source", "target"


def neighbour(name: str, offset: int) -> str:
    return f"{name}@{offset}" if offset else name


def surroundings(rows: Mapping[str, Sentences], pair: Sequence[str], offsets: Sequence[int]) -> dict[str, Sentences]:
    """Of prepared rows, which are named by their languages. What no row has is left out."""
    roles = zip((SOURCE, TARGET), pair, strict=True)
    names = {neighbour(role, offset): neighbour(code, offset) for role, code in roles for offset in offsets}
    return {name: rows[own] for name, own in (names | {PICTURE: PICTURE}).items() if own in rows}


def gathered(rows: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Sentences]:
    """By name, and empty in a row that lacks the name."""
    empty = {name: each[:0] for row in rows for name, each in row.items()}
    return {name: Sentences.of([row.get(name, nothing) for row in rows]) for name, nothing in empty.items()}
