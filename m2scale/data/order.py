"""Orders that can be read at any position without going through the ones before it."""

import hashlib
from collections.abc import Sequence

import numpy as np


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def scramble(values: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each uint64: the finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def shuffled(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """What stands at these positions in a seeded shuffle of range(size).

    A Feistel network permutes the next power of four; a result past `size` goes through it again.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    keys = scramble(np.uint64(seed) + np.arange(4, dtype=np.uint64))
    values, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low_bits
        for key in keys:
            left, right = right, left ^ (scramble(right + key) & low_bits)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


class Rota:
    """Members take turns in proportion to their weights, evenly spread, in a cycle that repeats."""

    RESOLUTION = 100  # turns per cycle for a member of mean weight, before reducing

    def __init__(self, weights: Sequence[float], offset: int = 0) -> None:
        quotas = np.maximum(1, np.rint(np.array(weights) / np.mean(weights) * self.RESOLUTION)).astype(np.int64)
        self.quotas = quotas // np.gcd.reduce(quotas)
        members = np.repeat(np.arange(len(quotas)), self.quotas)
        due = np.concatenate([(np.arange(quota) + 0.5) / quota for quota in self.quotas])
        self._cycle = np.roll(members[np.argsort(due, kind="stable")], -offset)

    def member_at(self, turn: int) -> int:
        return int(self._cycle[turn % len(self._cycle)])

    def turns_before(self, turn: int, member: int) -> int:
        cycles, rest = divmod(turn, len(self._cycle))
        return int(cycles * self.quotas[member] + np.count_nonzero(self._cycle[:rest] == member))

    def share(self, member: int) -> float:
        return float(self.quotas[member] / len(self._cycle))


class Toss:
    """Of every two turns, a seeded coin gives one to each rota. So the counts still have a closed form."""

    def __init__(self, first: Rota, second: Rota, seed: int) -> None:
        self._rotas, self._split, self._seed = (first, second), len(first.quotas), seed

    def _side_at(self, turn: int) -> int:
        return (derive_seed(self._seed, turn // 2) + turn) % 2

    def member_at(self, turn: int) -> int:
        side = self._side_at(turn)
        return side * self._split + self._rotas[side].member_at(turn // 2)

    def turns_before(self, turn: int, member: int) -> int:
        side = int(member >= self._split)
        own_turns = turn // 2 + (turn % 2 == 1 and self._side_at(turn - 1) == side)
        return self._rotas[side].turns_before(own_turns, member - side * self._split)

    def share(self, member: int) -> float:
        side = int(member >= self._split)
        return self._rotas[side].share(member - side * self._split) / 2
