"""Random access to a task's batches, by number. Any batch costs the same, and there is no state to save."""

from collections.abc import Sequence

import numpy as np

from m2scale.data.context import Columns, as_columns, neighbour
from m2scale.data.order import WeightedRoundRobin, derive_seed, shuffled
from m2scale.data.prepared import BUCKET_LENGTHS, Shard, row_index, token_column


class Epochs:
    """Endless shuffled passes over some shards. Each pass holds every row once, in batches from one length bucket.

    It keeps only the shards' bucket counts: a row's place in the shuffle is computed, never stored.
    """

    def __init__(
        self, store: str, shards: Sequence[Shard], batch_tokens: int, seed: int, neighbours: Sequence[int] = ()
    ) -> None:
        self._store, self._shards, self._seed, self._neighbours = store, shards, seed, neighbours
        counts = np.zeros((len(shards), len(BUCKET_LENGTHS)), np.int64)
        for row, shard in zip(counts, shards, strict=True):
            row[: len(shard.buckets)] = shard.buckets
        self._rows_through_shard = counts.cumsum(axis=0)  # [shard, bucket]
        self._bucket_ends = counts.cumsum(axis=1)  # [shard, bucket]: where the bucket ends in the shard's index
        self._bucket_batches = -(-counts.sum(axis=0) // np.maximum(1, batch_tokens // BUCKET_LENGTHS))
        self._batches_through_bucket = self._bucket_batches.cumsum()

    def __len__(self) -> int:
        """Batches in one pass."""
        return int(self._batches_through_bucket[-1])

    def batch(self, number: int) -> Columns:
        return self.batch_with_corpora(number)[0]

    def batch_with_corpora(self, number: int) -> tuple[Columns, np.ndarray]:
        epoch, position = divmod(number, len(self))
        chosen = shuffled(np.array([position]), len(self), derive_seed(self._seed, epoch))[0]
        bucket = int(np.searchsorted(self._batches_through_bucket, chosen, side="right"))
        through_shard, batches = self._rows_through_shard[:, bucket], int(self._bucket_batches[bucket])
        part, total = int(chosen - self._batches_through_bucket[bucket]) + batches, int(through_shard[-1])
        span = np.arange(part * total // batches, (part + 1) * total // batches)
        picks = shuffled(span, total, derive_seed(self._seed, epoch, bucket))
        shards = np.searchsorted(through_shard, picks, side="right")
        places = self._bucket_ends[shards, bucket] - (through_shard[shards] - picks)
        return self._read(shards, places), np.array([self._shards[shard].corpus for shard in shards])

    def _read(self, shards: np.ndarray, positions: np.ndarray) -> Columns:
        """The rows at these positions of the shards' indexes. A missing neighbour or column is an empty sequence."""
        rows: list[dict[str, np.ndarray]] = [{} for _ in positions]
        for number in np.unique(shards).tolist():
            shard, own = self._shards[number], np.flatnonzero(shards == number)
            numbers = row_index(self._store, shard.index)[positions[own]].astype(np.int64)
            for offset in (0, *self._neighbours):
                side = "before" if offset < 0 else "after"
                near = abs(offset) <= row_index(self._store, shard.index, side)[positions[own]] if offset else ...
                for language, column in shard.columns.items():
                    (offsets, tokens), name = token_column(self._store, column), neighbour(language, offset)
                    starts, ends = (offsets[numbers[near] + offset + edge].tolist() for edge in (0, 1))
                    for row, start, end in zip(own[near].tolist(), starts, ends, strict=True):
                        rows[row][name] = tokens[start:end]
        return as_columns(rows)


class Stream:
    """A task's corpora, mixed so that a row of weight w is seen w times as often as one of weight 1."""

    def __init__(
        self,
        store: str,
        shards: Sequence[Shard],
        corpus_weights: Sequence[float],
        batch_tokens: int,
        seed: int,
        neighbours: Sequence[int] = (),
    ) -> None:
        weights = sorted({corpus_weights[shard.corpus] for shard in shards})
        groups = [[shard for shard in shards if corpus_weights[shard.corpus] == weight] for weight in weights]
        self._groups = [
            Epochs(store, group, batch_tokens, derive_seed(seed, i), neighbours) for i, group in enumerate(groups)
        ]
        shares = [weight * len(group) for weight, group in zip(weights, self._groups, strict=True)]
        self._sampler = WeightedRoundRobin(shares)

    @property
    def batches_per_epoch(self) -> int:
        return sum(map(len, self._groups))

    def batch_with_corpora(self, number: int) -> tuple[Columns, np.ndarray]:
        group = self._sampler.member_at(number)
        return self._groups[group].batch_with_corpora(self._sampler.turns_before(number, group))
