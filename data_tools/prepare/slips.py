"""Finds where two line-aligned files have slipped against each other: their lengths stop correlating."""

import numpy as np

from data_tools.prepare.store import Result, Store

_MIN_WINDOW, _MAX_WINDOW = 40, 500
_RUN = 3  # windows in a row that must look wrong
_ALIGNED = 0.4  # translations correlate well above this


def find_slip(store: Store, parts: list[str], measures: list[list[str]]) -> Result:
    """The line near which a source's pair goes wrong, if it does. `measures` is [part][side]."""
    window = int(np.clip(len(store.table(parts[0])) // 12, _MIN_WINDOW, _MAX_WINDOW))
    lines, correlations = [], []
    for part, sides in zip(parts, measures, strict=True):
        lengths = np.stack([store.table(side)["letters"].to_numpy() for side in sides])
        filled = lengths.min(axis=0) > 0
        correlations.append(window_correlations(lengths[:, filled], window))
        lines.append(store.table(part)["line"].to_numpy()[filled][::window][: len(correlations[-1])])
    found = first_slipped_window(np.concatenate(correlations))
    return {"files": [], "line": None if found is None else int(np.concatenate(lines)[found])}


def window_correlations(lengths: np.ndarray, window: int) -> np.ndarray:
    """[2, rows] → the correlation of the log lengths in each whole window; 1 where a side's lengths do not vary."""
    count = lengths.shape[1] // window
    logs = np.log(lengths[:, : count * window]).reshape(2, count, window)
    first, second = logs - logs.mean(axis=2, keepdims=True)
    spread = np.sqrt((first**2).sum(axis=1) * (second**2).sum(axis=1))
    return np.where(spread > 1e-9, (first * second).sum(axis=1) / np.maximum(spread, 1e-9), 1.0)


def first_slipped_window(correlations: np.ndarray) -> int | None:
    if len(correlations) <= _RUN:
        return None
    runs = np.lib.stride_tricks.sliding_window_view(correlations, _RUN).mean(axis=1)
    before = np.cumsum(correlations)[: len(runs) - 1] / np.arange(1, len(runs))
    slipped = np.flatnonzero((before > _ALIGNED) & (runs[1:] < 0.4 * before))
    return int(slipped[0]) + 1 if len(slipped) else None
