"""Sequences of different lengths, stored back to back: of tokens, or of frames of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Ragged:
    values: np.ndarray  # [sum of lengths, ...]
    lengths: np.ndarray  # [sequences]

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | np.ndarray]) -> Self:
        joined, lengths = np.concatenate(rows), np.array([len(row) for row in rows], np.int64)
        return cls(joined.astype(np.int64) if joined.ndim == 1 else joined, lengths)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.values for part in parts]), np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice) -> Self:
        first = self.lengths[: rows.start or 0].sum()
        return type(self)(self.values[first : first + self.lengths[rows].sum()], self.lengths[rows])

    def row_ids(self) -> np.ndarray:
        """The index of each value's sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def emptied(self, rows: np.ndarray) -> Self:
        """A copy in which the sequences that this mask selects have length 0."""
        return type(self)(self.values[~rows[self.row_ids()]], self.lengths * ~rows)


class Frames(Ragged):
    """Features: a vector for each frame of a recording, patch of a picture or state of a pretrained encoder."""


class Sentences(Ragged):
    @property
    def tokens(self) -> np.ndarray:
        return self.values

    def rows(self) -> list[list[int]]:
        tokens, ends = self.tokens.tolist(), self.lengths.cumsum().tolist()
        return [tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def select(self, rows: np.ndarray) -> "Sentences":
        parts = np.split(self.tokens, self.lengths.cumsum()[:-1])
        return Sentences.of([parts[row] for row in rows])

    def spliced(self, starts: np.ndarray, ends: np.ndarray, new: Sequence[Sequence[int]]) -> "Sentences":
        """A copy with each tokens[start:end] replaced. The spans must be in order, and each within one sentence."""
        parts, lengths = np.split(self.tokens, np.column_stack([starts, ends]).ravel()), self.lengths.copy()
        parts[1::2] = [np.array(tokens, np.int64) for tokens in new]
        np.add.at(lengths, self.row_ids()[starts], np.array(list(map(len, new)), np.int64) - (ends - starts))
        return Sentences(np.concatenate(parts), lengths)

    def followed_by(self, token: int) -> "Sentences":
        return Sentences(np.insert(self.tokens, np.cumsum(self.lengths), token), self.lengths + 1)

    def reversed(self) -> "Sentences":
        ends = self.lengths.cumsum()
        mirrored = np.repeat(2 * ends - self.lengths - 1, self.lengths) - np.arange(len(self.tokens))
        return Sentences(self.tokens[mirrored], self.lengths)

    def grid(self, filler: int) -> np.ndarray:
        """The tokens, padded to [sentences, longest]."""
        grid = np.full((len(self), self.lengths.max()), filler)
        grid[np.arange(grid.shape[1]) < self.lengths[:, None]] = self.tokens
        return grid

    def preceded_by(self, token: int | np.ndarray) -> "Sentences":
        return Sentences(np.insert(self.tokens, np.cumsum(self.lengths) - self.lengths, token), self.lengths + 1)
