"""The data of the stage that completes the pairs: which rows are translated into which languages."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from data_tools.corpora import synthetic
from data_tools.corpora.sources import Source
from data_tools.prepare.store import Store, run_in_threads
from m2scale import storage
from m2scale.data.order import derive_seed, shuffled
from m2scale.data.prepared import Manifest, Shard, read_hashed_table, row_index, token_column
from m2scale.data.views import view_name
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction

_MIN_ROWS = 500  # so that the filters leave some, however short the stage is


class Completion(NamedTuple):
    """The rows that pair `real` with `hub` get a third side, by translating their `hub` text into `generated`."""

    real: str
    hub: str
    generated: str

    @property
    def directions(self) -> tuple[Direction, Direction]:
        """The two directions that its pairs train. The first has real text as its target."""
        return Direction(self.generated, self.real), Direction(self.real, self.generated)


def choose_completions(run: Coverage, base: Coverage | None = None, partners: Collection[str] = ()) -> list[Completion]:
    """One for each zero-shot direction of `run` within a block of languages, so their number grows linearly.

    `base` is the coverage of the model that the run started from, and `partners` are more of its languages.
    """
    supervised = {*run.directions, *(base.directions if base else ())}
    real_pairs = {view_name(*pair) for pair in run.directions}
    others = sorted(set(run.languages) - {*run.hubs, *partners})
    wanted = {*run.zero_shot_directions(), *(Direction(code, partner) for code in others for partner in partners)}
    completions = []
    for real, generated in sorted(wanted):
        hubs = [hub for hub in run.hubs if view_name(real, hub) in real_pairs and (hub, generated) in supervised]
        if hubs and not {(real, generated), (generated, real)} <= supervised:
            completions.append(Completion(real, hubs[0], generated))
    return completions


def rows_to_translate(
    manifest: Manifest, completions: Sequence[Completion], tokens: float
) -> dict[tuple[str, str], int]:
    """How many rows of each (real, hub) pair to translate, for a stage that trains on `tokens` synthetic tokens.

    A large corpus is sampled, since a row that the stage has no time to read is not worth translating.
    """
    tokens_each = tokens / (2 * len(completions))  # a generated sentence serves two directions
    rows = {}
    for real, hub, _ in completions:
        shards = manifest.train[view_name(real, hub)]
        available = sum(shard.rows for shard in shards)
        mean_length = sum(shard.tokens[real] for shard in shards) / available + 1
        rows[real, hub] = min(available, max(_MIN_ROWS, math.ceil(tokens_each / mean_length)))
    return rows


def write_real_pairs(
    manifest: Manifest, pair: tuple[str, str], rows: int, weights: Sequence[float], seed: int, folder: str
) -> Source:
    """Decode a seeded sample of a pair's training rows into two aligned files. `weights` are those of the corpora."""
    shards = manifest.train[view_name(*pair)]
    quotas = sample_sizes([shard.rows for shard in shards], [weights[shard.corpus] for shard in shards], rows)
    files = tuple(storage.join(folder, f"real.{'.'.join(pair)}.{side}") for side in ("text", "hub"))
    for code, location in zip(pair, files, strict=True):
        with storage.open_write(location) as file:
            file.writelines(f"{line}\n".encode() for line in _sampled_lines(manifest, shards, quotas, code, seed))
    return Source("text", files, pair)


def sample_sizes(sizes: Sequence[int], weights: Sequence[float], total: int) -> list[int]:
    """Split `total` among groups in proportion to size times weight. A group that runs out leaves more to the rest."""
    quotas, mass = [0] * len(sizes), sum(size * weight for size, weight in zip(sizes, weights, strict=True))
    order = sorted(range(len(sizes)), key=lambda group: -weights[group])
    rows_after = sum(sizes)
    for group in order:
        group_mass, rows_after = sizes[group] * weights[group], rows_after - sizes[group]
        share = round(total * group_mass / max(mass, group_mass))
        quotas[group] = min(sizes[group], max(share, total - rows_after))
        total, mass = total - quotas[group], mass - group_mass
    return quotas


def _sampled_lines(
    manifest: Manifest, shards: Sequence[Shard], quotas: Sequence[int], language: str, seed: int
) -> Iterator[str]:
    vocabulary = manifest.vocabulary(language)
    for shard, quota in zip(shards, quotas, strict=True):
        if quota:
            places = shuffled(np.arange(quota), shard.rows, derive_seed(seed, shard.index))
            offsets, tokens = token_column(manifest.store, shard.columns[language])
            for row in np.sort(row_index(manifest.store, shard.index)[places]):
                yield vocabulary.decode(tokens[offsets[row] : offsets[row + 1]].tolist())


def write_both_directions(folders: Sequence[str], out: str) -> None:
    """Join finished back-translations into one folder, in which each row also trains the opposite direction."""
    store, shards, rows = Store(out), defaultdict(list), defaultdict[str, int](int)
    found = [(pair, file) for each in folders for pair, files in synthetic.read_index(each).items() for file in files]
    copies = run_in_threads([partial(_copy_both_ways, store, file) for _, file in found])
    for (pair, _), copy in zip(found, copies, strict=True):
        for direction, name in zip((pair, pair.reverse), copy["files"], strict=True):
            shards[str(direction)].append(name)
            rows[str(direction)] += copy["rows"]
    index = {"format": synthetic.FORMAT, "rows": sum(rows.values()), "directions": rows, "shards": shards}
    storage.write_json(storage.join(out, synthetic.INDEX), index)


def _copy_both_ways(store: Store, file: str) -> dict[str, Any]:
    table = read_hashed_table(file)
    columns: Mapping[str, Any] = {name: table[name].combine_chunks() for name in table.column_names}
    swapped = {"source": columns["target"], "target": columns["source"]}
    return {"files": [store.put_table("shards", {**columns, **sides}) for sides in ({}, swapped)], "rows": len(table)}
