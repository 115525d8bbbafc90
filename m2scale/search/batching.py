"""Groups rows of similar length into batches."""

from collections.abc import Sequence

import numpy as np


def batches_by_length(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """The rows' numbers, in batches of about this many tokens."""
    sizes = np.array(lengths, np.int64) + 1
    order = np.argsort(sizes, kind="stable")
    batches = np.split(order, np.flatnonzero(np.diff(sizes[order].cumsum() // tokens)) + 1)
    return [batch.tolist() for batch in batches if len(batch)]
