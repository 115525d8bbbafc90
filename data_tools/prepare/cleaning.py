"""Decides which rows of a pair, or of a monolingual corpus, are kept."""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import pyarrow as pa

from data_tools.prepare.store import Result, Store
from m2scale.config import schema
from m2scale.data.order import hash64

_RATIO_SLACK = 10  # letters added to both sides, so that "No." may stand against "Auf keinen Fall."
_ROWS_PER_PASS = 4_000_000  # bounds the memory of the search for duplicates


class Verdict(IntEnum):
    """A row gets the first of these that applies, `kept` aside. The names are those in the report."""

    kept = 0
    malformed = 1
    empty = 2
    too_long = 3
    overlap = 4
    ratio = 5
    copy = 6
    wrong_language = 7
    duplicate = 8
    damaged = 9
    unrelated = 10
    held_out = 11


def judge(store: Store, parts: list[list[str]], held_out: list[list[str]], rules: schema.Cleaning) -> Result:
    """A file of verdicts for each part. `parts` and `held_out` are files of measures: [part][side] and [side][file].

    Malformed and too long rows are told apart later, when their tokens are known.
    """
    held_out_hashes = [
        np.concatenate([np.empty(0, np.uint64), *(store.table(file)["hash"].to_numpy() for file in files)])
        for files in held_out
    ]
    verdicts = [_judge_alone([store.table(side) for side in part], held_out_hashes, rules) for part in parts]
    if rules.duplicates:
        _mark_duplicates(store, parts, verdicts)
    files = [store.put_table("verdicts", {"verdict": verdict}) for verdict in verdicts]
    return {"files": files, "verdicts": sum(map(count_verdicts, verdicts), Counter())}


def count_verdicts(verdicts: np.ndarray) -> Counter[str]:
    return Counter({Verdict(code).name: count for code, count in enumerate(np.bincount(verdicts).tolist()) if count})


def _judge_alone(sides: list[pa.Table], held_out: list[np.ndarray], rules: schema.Cleaning) -> np.ndarray:
    names = "hash", "letters", "foreign"
    hashes, letters, foreign = (np.stack([side[name].to_numpy() for side in sides]) for name in names)
    ratio = (letters.max(axis=0) + _RATIO_SLACK) / (letters.min(axis=0) + _RATIO_SLACK)
    overlap = np.any([np.isin(side, known) for side, known in zip(hashes, held_out, strict=True)], axis=0)
    faults = {
        Verdict.empty: letters.min(axis=0) == 0,
        Verdict.overlap: overlap & rules.overlap,
        Verdict.ratio: ratio > (rules.max_ratio or np.inf),
        Verdict.copy: (hashes[0] == hashes[-1]) & (rules.copies and len(sides) == 2),
        Verdict.wrong_language: foreign.any(axis=0),
    }
    return np.select(list(faults.values()), list(faults), Verdict.kept).astype(np.uint8)


def _mark_duplicates(store: Store, parts: list[list[str]], verdicts: list[np.ndarray]) -> None:
    """Keep each row's first occurrence, across all corpora. Each pass takes one slice of the hash range."""
    passes = -(-sum(map(len, verdicts)) // _ROWS_PER_PASS)
    for turn in range(passes):
        rows, keys = [], []
        for key, verdict in zip(_row_hashes(store, parts), verdicts, strict=True):
            rows.append(np.flatnonzero((verdict == Verdict.kept) & (key % np.uint64(passes) == turn)))
            keys.append(key[rows[-1]])
        repeated = np.ones(sum(map(len, rows)), bool)
        repeated[np.unique(np.concatenate(keys), return_index=True)[1]] = False
        by_part = np.split(repeated, np.cumsum([len(chosen) for chosen in rows])[:-1])
        for verdict, chosen, is_repeat in zip(verdicts, rows, by_part, strict=True):
            verdict[chosen[is_repeat]] = Verdict.duplicate


def _row_hashes(store: Store, parts: list[list[str]]) -> Iterator[np.ndarray]:
    for part in parts:
        yield hash64(store.table(part[0])["hash"].to_numpy()) + store.table(part[-1])["hash"].to_numpy()
