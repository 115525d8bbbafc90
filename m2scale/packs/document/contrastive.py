"""Contrastive tests, as DiscEvalMT has them (Bawden et al. 2018): pairs of lines, the right translation first."""

import numpy as np

from m2scale.data.context import SOURCE, TARGET, neighbour
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction

Sides = tuple[list[str], list[str]]  # sources and translations


def contrastive_accuracy(model: LoadedModel, pair: Direction, before: Sides, current: Sides) -> float:
    """The share of pairs whose first translation is the likelier. A tie counts half."""
    earlier, now = (
        [list(map(model.vocabulary(code).encode, lines)) for code, lines in zip(pair, sides, strict=True)]
        for sides in (before, current)
    )
    names = neighbour(SOURCE, -1), neighbour(TARGET, -1)
    arrays = ([np.array(row, np.int64) for row in side] for side in earlier)
    contexts = [dict(zip(names, rows, strict=True)) for rows in zip(*arrays, strict=True)]
    scores = np.array([row.sum() for row in model.log_probs_with_end(now[0], now[1], *pair, contexts)])
    return float((np.sign((scores[::2] - scores[1::2]).round(4)).mean() + 1) / 2)
