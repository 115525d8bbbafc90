"""The validation rows of any direction, in the order of their files."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from m2scale.data.prepared import Manifest, row_index, token_column
from m2scale.data.views import view_name
from m2scale.languages.direction import Direction


class AlignedRows:
    """A direction's validation rows. For a zero-shot pair, it joins two shards that have the same hub text."""

    def __init__(self, manifest: Manifest, direction: Direction) -> None:
        self._store = manifest.store
        self._shards = [(shard, shard) for shard in manifest.valid.get(view_name(*direction), [])] or [
            (first, second)
            for hub in manifest.coverage.hubs
            for first in manifest.valid.get(view_name(direction.source, hub), [])
            for second in manifest.valid.get(view_name(hub, direction.target), [])
            if first.columns[hub] == second.columns[hub]
        ]

    @property
    def exist(self) -> bool:
        return bool(self._shards)

    def first(self, count: int, language: str) -> list[list[int]]:
        return list(islice(self._rows(language), count))

    def _rows(self, language: str) -> Iterator[list[int]]:
        for first, second in self._shards:
            offsets, tokens = token_column(self._store, (first.columns | second.columns)[language])
            for row in np.intersect1d(row_index(self._store, first.index), row_index(self._store, second.index)):
                yield tokens[offsets[row] : offsets[row + 1]].tolist()
