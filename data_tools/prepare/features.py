"""Writes a part's features, in place of its tokens."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from data_tools.prepare.cleaning import Verdict
from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from m2scale.errors import UserError
from m2scale.media.features import FeatureKind, Features
from m2scale.media.files import Attached, TooLargeError
from m2scale.media.synthesis import speak

_DECODED_AT_ONCE = 128


def extract_features(store: Store, part: str, column: str, kind: FeatureKind, voices: Sequence[str]) -> Result:
    """A row that cannot be used gets no frames, and its `fault` says why."""
    for voice in voices:
        speak("a", [voice])  # a missing program or voice is no fault of a row's
    table, features, width = store.table(part), Features(kind, "auto"), kind.width()
    rows, faults = [np.zeros((0, width), np.float16)] * len(table), np.zeros(len(table), np.uint8)
    for first in range(0, len(table), _DECODED_AT_ONCE):
        items = {}
        for row, cells in enumerate(table.slice(first, _DECODED_AT_ONCE).to_pylist(), start=first):
            try:
                if (given := cells[text_column(column)]).strip():
                    given = Attached(given, cells["content"]) if "content" in cells else given
                    items[row] = features.read(speak(given, voices) if voices else given)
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
