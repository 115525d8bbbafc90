"""Writes what training reads: each language's tokens once per part, and an index of the kept rows per pair."""

import json
from itertools import chain

import numpy as np
import pyarrow as pa

from data_tools.prepare.cleaning import Verdict, count_verdicts
from data_tools.prepare.measures import normalized_text
from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from m2scale.config.pack import PICTURE
from m2scale.data.prepared import BUCKET_LENGTHS
from m2scale.data.views import languages_of
from m2scale.data.vocabulary import SPECIAL_TOKENS, Vocabulary
from m2scale.errors import redact

_ENCODED_AT_ONCE = 10_000
_REPORTED_CHARACTERS = 500


def encode(store: Store, part: str, language: str, vocabulary_file: str) -> Result:
    """Tokenize a part. Dropped rows are encoded too, so that changing the cleaning rules does not redo this."""
    vocabulary, texts = Vocabulary(store.get(vocabulary_file)), normalized_text(store, part, language)
    dtype: type = np.uint16 if len(vocabulary) <= 1 << 16 else np.int32
    lengths, tokens = [0], list[np.ndarray]()
    for first in range(0, len(texts), _ENCODED_AT_ONCE):
        rows = vocabulary.piece_ids(texts[first : first + _ENCODED_AT_ONCE])
        lengths += map(len, rows)
        tokens.append(np.fromiter(chain.from_iterable(rows), dtype) + SPECIAL_TOKENS)
    origin = store.table(part)
    columns = {
        "tokens": pa.ListArray.from_arrays(np.cumsum(lengths, dtype=np.int32), np.concatenate(tokens)),
        "line": origin["line"].chunk(0),
        "document": origin["document"].chunk(0),
    }
    words = sum([text.count(" ") + 1 for text in texts if text])
    return {"files": [store.put_table("tokens", columns)], "pieces": sum(lengths), "words": words}


def index(
    store: Store,
    part: str,
    origin: str,
    columns: dict[str, str],
    verdicts: dict[str, str],
    alone: list[str],
    limit: int,
    with_neighbours: bool = False,
) -> Result:
    """Index the part's kept rows for each view in `verdicts`, and for each language in `alone`; report the rest.

    A language's own view has the rows that any of its pairs kept.
    """
    text = store.table(part)
    tables = {code: store.table(file) for code, file in columns.items()}
    lengths = {code: np.diff(table["tokens"].chunk(0).offsets.to_numpy()) for code, table in tables.items()}
    faults = {code: table["fault"].to_numpy() for code, table in tables.items() if "fault" in table.column_names}
    final = {}
    for view, file in verdicts.items():
        verdict = store.table(file)["verdict"].to_numpy().copy()
        too_long = np.max([lengths[code] for code in languages_of(view) if code not in faults], axis=0) > limit
        verdict[too_long & (verdict != Verdict.empty)] = Verdict.too_long
        for code in faults.keys() & {*languages_of(view), PICTURE}:
            verdict = np.where(verdict == Verdict.kept, faults[code], verdict)
        verdict[text["malformed"].is_valid().to_numpy()] = Verdict.malformed
        final[view] = verdict
    kept = {view: verdict == Verdict.kept for view, verdict in final.items()}
    mono = {code: np.any([rows for view, rows in kept.items() if code in languages_of(view)], axis=0) for code in alone}
    shards = {}
    for view, rows in (kept | mono).items():
        # A repeated row is not learnt twice, but it is still what the next one follows.
        reach = neighbour_counts(text, rows | (final.get(view) == Verdict.duplicate)) if with_neighbours else {}
        if rows.any():
            sides = {code: lengths[code] for code in languages_of(view)}
            shards[view] = _shard(store, np.flatnonzero(rows), sides, reach)
    unused = ~np.any(list(kept.values()), axis=0)
    dropped_file = store.put("dropped", ".jsonl", _dropped_rows(text, origin, final))
    return {
        "files": [dropped_file, *(shard["index"] for shard in shards.values())],
        "shards": shards,
        "kept": int((~unused).sum()),
        "dropped": count_verdicts(np.min(list(final.values()), axis=0)[unused]),
        "dropped_by_view": {view: count_verdicts(verdict[~kept[view]]) for view, verdict in final.items()},
    }


def neighbour_counts(text: pa.Table, usable: np.ndarray) -> dict[str, np.ndarray]:
    """How many rows before and after each may be its context: usable ones of its document, with no line between."""
    documents, lines = text["document"].to_numpy(zero_copy_only=False), text["line"].to_numpy()
    usable = usable & text["document"].is_valid().to_numpy()
    follows = usable[1:] & usable[:-1] & (documents[1:] == documents[:-1]) & (np.diff(lines) == 1)
    runs = np.cumsum(np.concatenate([[True], ~follows]))
    before = np.arange(len(runs)) - runs.searchsorted(runs)
    after = runs.searchsorted(runs, "right") - 1 - np.arange(len(runs))
    return {name: counts.clip(max=255).astype(np.uint8) for name, counts in (("before", before), ("after", after))}


def _shard(store: Store, rows: np.ndarray, lengths: dict[str, np.ndarray], reach: dict[str, np.ndarray]) -> Result:
    buckets = np.searchsorted(BUCKET_LENGTHS, np.max([side[rows] for side in lengths.values()], axis=0) + 1)
    ordered = rows[np.argsort(buckets, kind="stable")].astype(np.uint32)
    return {
        "index": store.put_table("index", {"row": ordered} | {name: counts[ordered] for name, counts in reach.items()}),
        **({"with_context": int(np.count_nonzero(reach["before"][rows]))} if reach else {}),
        "buckets": np.bincount(buckets).tolist(),
        "tokens": {code: int(side[rows].sum()) for code, side in lengths.items()},
    }


def _dropped_rows(text: pa.Table, origin: str, verdicts: dict[str, np.ndarray]) -> bytes:
    entries = []
    for view, verdict in verdicts.items():
        rows, languages = np.flatnonzero(verdict), languages_of(view)
        languages += [PICTURE] * (text_column(PICTURE) in text.column_names)
        chosen = text.select(["line", "malformed", *map(text_column, languages)]).take(rows).to_pylist()
        for row, code in zip(chosen, verdict[rows].tolist(), strict=True):
            sides = {language: row[text_column(language)][:_REPORTED_CHARACTERS] for language in languages}
            shown = sides if row["malformed"] is None else row["malformed"][:_REPORTED_CHARACTERS]
            entries.append({"file": redact(origin), "line": row["line"], "reason": Verdict(code).name, "text": shown})
    entries.sort(key=lambda entry: entry["line"])
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries).encode()
