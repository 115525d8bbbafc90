"""Phrase tables (Koehn et al. 2003), with one translation for each source phrase. A phrase is a run of tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from m2scale.data.order import derive_seed, shuffled
from m2scale.data.prepared import Manifest, row_index, token_column
from m2scale.data.sentences import Sentences
from m2scale.data.views import view_name
from m2scale.data.vocabulary import PAD
from m2scale.languages.direction import Direction
from m2scale.packs.nonautoregressive.word_alignment import align

Phrase = tuple[int, ...]
PhraseTable = dict[Phrase, Phrase]

LONGEST_SOURCE, LONGEST_TARGET = 4, 8
_MIN_SENTENCES = 3  # as for a word list, so that a table reveals no single training sentence
_MAX_LINKS = 12_000_000  # source tokens times target tokens, over the aligned sentences; each takes about 80 bytes


def tables_into(target: str, manifest: Manifest) -> dict[str, PhraseTable]:
    """A table for each source language that has pairs with `target`, or with a hub that has."""
    directions = manifest.coverage.directions
    tables = {pair.source: _learn(manifest, pair) for pair in directions if pair.target == target}
    for source, hub in directions:
        if source != target and source not in tables and hub in manifest.coverage.hubs and (hub, target) in directions:
            tables[source] = compose(_learn(manifest, Direction(source, hub)), tables[hub])
    return tables


def extract(source: Sentences, target: Sentences) -> PhraseTable:
    """The commonest translation of each phrase. A longer phrase is kept only if that is its usual translation."""
    seen, pairs = Counter[Phrase](), Counter[tuple[Phrase, Phrase]]()
    for rows in zip(source.rows(), target.rows(), align(source, target).rows(), strict=True):
        found = dict(_phrase_pairs(*rows))
        seen.update(found.keys())
        pairs.update((phrase, translation) for phrase, translation in found.items() if translation is not None)
    table: PhraseTable = {}
    for (phrase, translation), count in pairs.most_common():
        if count >= _MIN_SENTENCES and (len(phrase) == 1 or 2 * count > seen[phrase]):
            table.setdefault(phrase, translation)
    return table


def look_up(table: PhraseTable, tokens: Sequence[int]) -> Iterator[tuple[int, Phrase]]:
    """Cuts a sentence by longest match. Yields each phrase's length and translation; an unknown token has none."""
    start = 0
    while start < len(tokens):
        phrase = tuple(tokens[start : start + LONGEST_SOURCE])
        while len(phrase) > 1 and phrase not in table:
            phrase = phrase[:-1]
        yield len(phrase), table.get(phrase, ())
        start += len(phrase)


def compose(into_hub: PhraseTable, from_hub: PhraseTable) -> PhraseTable:
    composed = ((phrase, sum((t for _, t in look_up(from_hub, middle)), ())) for phrase, middle in into_hub.items())
    return {phrase: translation for phrase, translation in composed if len(translation) <= LONGEST_TARGET}


def as_rows(table: PhraseTable) -> np.ndarray:
    """The stored form: each entry's phrase and then its translation, both padded to their longest."""
    rows = np.full((len(table), LONGEST_SOURCE + LONGEST_TARGET), PAD, np.int32)
    for row, (phrase, translation) in zip(rows, sorted(table.items()), strict=True):
        row[: len(phrase)], row[LONGEST_SOURCE : LONGEST_SOURCE + len(translation)] = phrase, translation
    return rows


def from_rows(rows: np.ndarray) -> PhraseTable:
    sides = ((row[:LONGEST_SOURCE], row[LONGEST_SOURCE:]) for row in rows.tolist())
    return {tuple(t for t in one if t != PAD): tuple(t for t in other if t != PAD) for one, other in sides}


def _phrase_pairs(source: list[int], target: list[int], links: list[int]) -> Iterator[tuple[Phrase, Phrase | None]]:
    """Each phrase, with the target tokens that are aligned to it; or with None if those are not one short run."""
    aligned: list[list[int]] = [[] for _ in source]
    for place, link in enumerate(links):
        aligned[link].append(place)
    for start in range(len(source)):
        places: list[int] = []
        for end in range(start + 1, min(start + LONGEST_SOURCE, len(source)) + 1):
            places += aligned[end - 1]
            run = target[min(places) : max(places) + 1] if places else []
            yield tuple(source[start:end]), tuple(run) if len(run) == len(places) <= LONGEST_TARGET else None


def _learn(manifest: Manifest, pair: Direction) -> PhraseTable:
    """The table of a seeded sample of the pair's training rows."""
    shards = manifest.train[view_name(*pair)]
    total = sum(shard.rows for shard in shards)
    source_length, target_length = (sum(shard.tokens[code] for shard in shards) / total for code in pair)
    share = min(1.0, _MAX_LINKS / (total * source_length * target_length))
    sides: dict[str, list[np.ndarray]] = {code: [] for code in pair}
    for shard in shards:
        chosen = shuffled(np.arange(int(np.ceil(share * shard.rows))), shard.rows, derive_seed(0, shard.index))
        for code, rows in sides.items():
            offsets, tokens = token_column(manifest.store, shard.columns[code])
            rows += (tokens[offsets[row] : offsets[row + 1]] for row in row_index(manifest.store, shard.index)[chosen])
    return extract(*map(Sentences.of, sides.values()))
