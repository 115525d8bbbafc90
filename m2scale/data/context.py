"""The names of a row's context: the sentences around it in its document, on both sides, and its picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from m2scale.config.pack import PICTURE
from m2scale.data.sentences import Frames, Sentences

SOURCE, TARGET = "source", "target"

Columns = dict[str, Any]  # Sentences or Frames of the same rows, by name


def neighbour(name: str, offset: int) -> str:
    return f"{name}@{offset}" if offset else name


def context_columns(rows: Columns, pair: Sequence[str], offsets: Sequence[int]) -> Columns:
    """The context columns of prepared rows, named by side instead of language. Absent columns are left out."""
    sides = zip((SOURCE, TARGET), pair, strict=True)
    names = {neighbour(side, offset): neighbour(code, offset) for side, code in sides for offset in offsets}
    return {name: rows[column] for name, column in (names | {PICTURE: PICTURE}).items() if column in rows}


def as_columns(rows: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    """Turn rows into columns. A row that lacks a column gets an empty sequence there."""
    empty = {name: values[:0] for row in rows for name, values in row.items()}
    return {n: (Frames if e.ndim > 1 else Sentences).of([row.get(n, e) for row in rows]) for n, e in empty.items()}
