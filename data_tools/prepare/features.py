"""Writes a part's features, in place of its tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.linalg import norm

from data_tools.prepare.cleaning import Verdict
from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from m2scale.errors import UserError
from m2scale.media.features import BATCH_SIZE, FeatureKind, Features
from m2scale.media.files import Attached, TooLargeError
from m2scale.media.synthesis import speak

_TEXTS_AT_ONCE = 4 * BATCH_SIZE  # they are sorted by length; decoded files are too large to hold so many
_COMPARED_ROWS = 4
_MAX_RELATIVE_ERROR = 0.02  # other hardware, and storing in half precision, stay well below this


def extract_features(store: Store, part: str, column: str, kind: FeatureKind, voices: Sequence[str]) -> Result:
    """Write a part's features. A row that cannot be used gets no frames, and its `fault` says why."""
    table, features, width = store.table(part), Features(kind, "auto"), kind.width()
    rows, faults = [np.zeros((0, width), np.float16)] * len(table), np.zeros(len(table), np.uint8)
    at_once = _TEXTS_AT_ONCE if kind.medium == "text" else BATCH_SIZE
    for first in range(0, len(table), at_once):
        items = {}
        for row, cells in enumerate(table.slice(first, at_once).to_pylist(), start=first):
            if not cells[text_column(column)].strip():
                continue
            cell = _input_of(cells, column, voices)  # if the synthesiser fails, that is no fault of the row's
            try:
                items[row] = features.read(cell)
            except UserError as error:
                faults[row] = Verdict.too_long if isinstance(error, TooLargeError) else Verdict.damaged
        for row, frames in zip(items, features.of(list(items.values())), strict=True):
            rows[row] = frames
    values = pa.FixedSizeListArray.from_arrays(np.concatenate(rows).ravel(), width)
    columns = {
        "tokens": pa.ListArray.from_arrays(np.cumsum([0, *map(len, rows)], dtype=np.int32), values),
        "fault": faults,
        "line": table["line"].chunk(0),
    }
    return {"files": [store.put_table("features", columns)]}


def _input_of(cells: dict[str, Any], column: str, voices: Sequence[str]) -> str:
    text = cells[text_column(column)]
    return speak(text, voices) if voices else Attached(text, cells["content"]) if "content" in cells else text


def unversioned_features(store: Store, calls: Sequence[tuple[Any, ...]]) -> list[Result] | None:
    """The results of these `extract_features` calls, from a release whose keys had no encoder revision.

    Nothing says which weights made them, so they count only if today's encoder gives the same for a few rows.
    """
    results = []
    for part, column, kind, voices in calls:
        unversioned = {"medium": kind.medium, "encoder": kind.encoder, "pixels": kind.pixels}
        result = store.recall(extract_features, (part, column, unversioned, voices))
        if not (result and store.has_files(result)):
            return None
        results.append(result)
    if calls and calls[0][2].encoder and not _encoder_reproduces(store, results[0]["files"][0], *calls[0]):
        return None
    return results


def _encoder_reproduces(
    store: Store, stored: str, part: str, column: str, kind: FeatureKind, voices: Sequence[str]
) -> bool:
    """Whether the encoder gives the stored features for one of the first rows. Others may have been truncated."""
    table, rows, features = store.table(part), store.table(stored)["tokens"].chunk(0), Features(kind, "auto")
    for row in np.flatnonzero(rows.value_lengths().to_numpy())[:_COMPARED_ROWS]:
        (cells,) = table.slice(row, 1).to_pylist()
        (now,) = features.of([features.read(_input_of(cells, column, voices))])
        before = rows[row].values.flatten().to_numpy().astype(np.float32)
        if now.size == before.size and norm(now.ravel() - before) <= _MAX_RELATIVE_ERROR * norm(before):
            return True
    return False
