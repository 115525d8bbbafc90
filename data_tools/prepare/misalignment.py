"""Finds where two line-aligned files fall out of alignment: their lengths stop correlating."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from data_tools.prepare.progress import Part
from data_tools.prepare.store import Result, Runner, Store
from m2scale.data.views import languages_of

_MIN_WINDOW, _MAX_WINDOW = 40, 500
_RUN = 3  # windows in a row that must look wrong
_ALIGNED = 0.4  # translations correlate well above this


def misalignment_warnings(training: list[Part], store: Store, runner: Runner) -> Iterator[str]:
    pairs = defaultdict(list)
    for part in training:
        for view in part.text_pairs:
            pairs[part.listed.source, view].append(part)
    calls = [([p.text for p in parts], [p.measures_of(view) for p in parts]) for (_, view), parts in pairs.items()]
    for (source, view), result in zip(pairs, store.run(runner, find_slip, calls), strict=True):
        if result["line"]:
            sides = [source.languages.index(code) for code in languages_of(view)]
            files = " and ".join(source.files[side] for side in sides) if source.format == "text" else source.files[0]
            yield (
                f"{files}: the lengths of the two sides stop correlating near line {result['line']}. "
                "A line may be missing or added there, so that the rest has slipped out of alignment."
            )


def find_slip(store: Store, parts: list[str], measures: list[list[str]]) -> Result:
    """The line near which a pair becomes misaligned, or None. The function's name is part of a cache key."""
    window = int(np.clip(len(store.table(parts[0])) // 12, _MIN_WINDOW, _MAX_WINDOW))
    lines, correlations = [], []
    for part, sides in zip(parts, measures, strict=True):
        lengths = np.stack([store.table(side)["letters"].to_numpy() for side in sides])
        filled = lengths.min(axis=0) > 0
        correlations.append(window_correlations(lengths[:, filled], window))
        lines.append(store.table(part)["line"].to_numpy()[filled][::window][: len(correlations[-1])])
    found = first_misaligned_window(np.concatenate(correlations))
    return {"files": [], "line": None if found is None else int(np.concatenate(lines)[found])}


def window_correlations(lengths: np.ndarray, window: int) -> np.ndarray:
    """[2, rows] → the correlation of the log lengths in each whole window; 1 where a side's lengths do not vary."""
    count = lengths.shape[1] // window
    logs = np.log(lengths[:, : count * window]).reshape(2, count, window)
    first, second = logs - logs.mean(axis=2, keepdims=True)
    spread = np.sqrt((first**2).sum(axis=1) * (second**2).sum(axis=1))
    return np.where(spread > 1e-9, (first * second).sum(axis=1) / np.maximum(spread, 1e-9), 1.0)


def first_misaligned_window(correlations: np.ndarray) -> int | None:
    if len(correlations) <= _RUN:
        return None
    runs = np.lib.stride_tricks.sliding_window_view(correlations, _RUN).mean(axis=1)
    before = np.cumsum(correlations)[: len(runs) - 1] / np.arange(1, len(runs))
    misaligned = np.flatnonzero((before > _ALIGNED) & (runs[1:] < 0.4 * before))
    return int(misaligned[0]) + 1 if len(misaligned) else None
