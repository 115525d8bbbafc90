"""The noise that denoising learns to undo."""

import numpy as np

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import MASK

_MEAN_SPAN = 3


def add_noise(
    text: Sentences, noise: schema.Noise, random: np.random.Generator, word_starts: np.ndarray | None = None
) -> Sentences:
    """Delete units, put one mask for others, and move each by at most `noise.shuffle` units. No sentence is emptied.

    `word_starts` says of each token of the vocabulary whether it begins a word.
    """
    row_ids = text.row_ids()
    opens = np.diff(row_ids, prepend=-1) > 0  # the token begins a sentence
    if noise.unit == "word":
        assert word_starts is not None
        begins = opens | word_starts[text.tokens]
    else:
        begins = opens | (noise.unit == "piece" or random.random(len(row_ids)) < 1 / _MEAN_SPAN)
    units, unit_rows = begins.cumsum() - 1, row_ids[begins]
    draws = random.random(len(unit_rows))
    kept = draws >= noise.delete
    masked = kept & (draws < noise.delete + noise.mask)
    kept |= opens[begins] & (np.bincount(unit_rows[kept], minlength=len(text)) == 0)[unit_rows]
    positions = np.zeros(len(kept))
    positions[kept] = np.arange(kept.sum()) + random.random(kept.sum()) * (noise.shuffle + 1)
    shown = kept[units] & (begins | ~masked[units])
    tokens, row_ids = np.where(masked[units], MASK, text.tokens)[shown], row_ids[shown]
    return Sentences(tokens[np.lexsort((positions[units][shown], row_ids))], np.bincount(row_ids, minlength=len(text)))
