"""Seeded shuffles and samplers with random access: any position is computed without the ones before it."""

import hashlib
from collections.abc import Sequence

import numpy as np


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def hash64(values: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each uint64: the finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def shuffled(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The values at these positions of a seeded permutation of range(size).

    A Feistel network permutes the next power of four; a result past `size` goes through it again.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    keys = hash64(np.uint64(seed) + np.arange(4, dtype=np.uint64))
    values, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low_bits
        for key in keys:
            left, right = right, left ^ (hash64(right + key) & low_bits)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


class WeightedRoundRobin:
    """Members take turns in proportion to their weights, evenly spread, however far apart the weights are.

    A member's turn number k is due at (k + ½) / its share, and turns are taken as they fall due.
    """

    def __init__(self, weights: Sequence[float], offset: int = 0) -> None:
        rounded = np.array([float(f"{weight / max(weights):.9g}") for weight in weights])  # equals stay equal
        self._shares = rounded / rounded.sum()
        self._offset, self._at_start = offset, self._counts(offset)

    def __len__(self) -> int:
        return len(self._shares)

    def member_at(self, turn: int) -> int:
        return 0 if len(self) == 1 else self._next(self._counts(turn + self._offset))

    def turns_before(self, turn: int, member: int) -> int:
        return int(self._counts(turn + self._offset)[member] - self._at_start[member])

    def share(self, member: int) -> float:
        return float(self._shares[member])

    def _next(self, counts: np.ndarray) -> int:
        return int(np.argmin((counts + 0.5) / self._shares))

    def _counts(self, turns: int) -> np.ndarray:
        """Each member's turns among the first `turns`: a closed form for most, then the last few one at a time."""
        counts = np.floor(max(0, turns - len(self)) * self._shares + 0.5)
        for _ in range(turns - int(counts.sum())):
            counts[self._next(counts)] += 1
        return counts


class RandomMix:
    """Mixes two samplers at random. Each gets one of every two turns, so their counts have a closed form."""

    def __init__(self, first: WeightedRoundRobin, second: WeightedRoundRobin, seed: int) -> None:
        self._samplers, self._split, self._seed = (first, second), len(first), seed

    def _side_at(self, turn: int) -> int:
        return (derive_seed(self._seed, turn // 2) + turn) % 2

    def member_at(self, turn: int) -> int:
        side = self._side_at(turn)
        return side * self._split + self._samplers[side].member_at(turn // 2)

    def turns_before(self, turn: int, member: int) -> int:
        side = int(member >= self._split)
        side_turns = turn // 2 + (turn % 2 == 1 and self._side_at(turn - 1) == side)
        return self._samplers[side].turns_before(side_turns, member - side * self._split)

    def share(self, member: int) -> float:
        side = int(member >= self._split)
        return self._samplers[side].share(member - side * self._split) / 2
