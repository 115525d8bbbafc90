"""Sequences of different lengths, stored back to back: of tokens, or of frames of features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Sentences:
    tokens: np.ndarray  # [sum of lengths]; or for features [sum of lengths, width]
    lengths: np.ndarray  # [sentences]

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | np.ndarray]) -> "Sentences":
        joined, lengths = np.concatenate(rows), np.array([len(row) for row in rows], np.int64)
        return cls(joined.astype(np.int64) if joined.ndim == 1 else joined, lengths)

    @classmethod
    def join(cls, parts: Sequence["Sentences"]) -> "Sentences":
        return cls(np.concatenate([part.tokens for part in parts]), np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice) -> "Sentences":
        first = self.lengths[: rows.start or 0].sum()
        return Sentences(self.tokens[first : first + self.lengths[rows].sum()], self.lengths[rows])

    def rows(self) -> list[list[int]]:
        tokens, ends = self.tokens.tolist(), self.lengths.cumsum().tolist()
        return [tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def select(self, rows: np.ndarray) -> "Sentences":
        parts = np.split(self.tokens, self.lengths.cumsum()[:-1])
        return Sentences.of([parts[row] for row in rows])

    def emptied(self, rows: np.ndarray) -> "Sentences":
        """With nothing in the sentences that this mask names."""
        return Sentences(self.tokens[~rows[self.owners()]], self.lengths * ~rows)

    def spliced(self, starts: np.ndarray, ends: np.ndarray, new: Sequence[Sequence[int]]) -> "Sentences":
        """With each run of tokens[start:end] replaced. They are in order, and none crosses into another sentence."""
        parts, lengths = np.split(self.tokens, np.column_stack([starts, ends]).ravel()), self.lengths.copy()
        parts[1::2] = [np.array(tokens, np.int64) for tokens in new]
        np.add.at(lengths, self.owners()[starts], np.array(list(map(len, new)), np.int64) - (ends - starts))
        return Sentences(np.concatenate(parts), lengths)

    def owners(self) -> np.ndarray:
        """The sentence of each token."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def followed_by(self, token: int) -> "Sentences":
        return Sentences(np.insert(self.tokens, np.cumsum(self.lengths), token), self.lengths + 1)

    def reversed(self) -> "Sentences":
        ends = self.lengths.cumsum()
        mirrored = np.repeat(2 * ends - self.lengths - 1, self.lengths) - np.arange(len(self.tokens))
        return Sentences(self.tokens[mirrored], self.lengths)

    def grid(self, filler: int) -> np.ndarray:
        """[sentences, longest]"""
        grid = np.full((len(self), self.lengths.max()), filler)
        grid[np.arange(grid.shape[1]) < self.lengths[:, None]] = self.tokens
        return grid

    def preceded_by(self, token: int | np.ndarray) -> "Sentences":
        return Sentences(np.insert(self.tokens, np.cumsum(self.lengths) - self.lengths, token), self.lengths + 1)
