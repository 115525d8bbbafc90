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
    owners = text.row_ids()
    opens = np.diff(owners, prepend=-1) > 0  # the token begins a sentence
    if noise.unit == "word":
        assert word_starts is not None
        begins = opens | word_starts[text.tokens]
    else:
        begins = opens | (noise.unit == "piece" or random.random(len(owners)) < 1 / _MEAN_SPAN)
    units, unit_owners = begins.cumsum() - 1, owners[begins]
    fate = random.random(len(unit_owners))
    kept = fate >= noise.delete
    masked = kept & (fate < noise.delete + noise.mask)
    kept |= opens[begins] & (np.bincount(unit_owners[kept], minlength=len(text)) == 0)[unit_owners]
    places = np.zeros(len(kept))
    places[kept] = np.arange(kept.sum()) + random.random(kept.sum()) * (noise.shuffle + 1)
    shown = kept[units] & (begins | ~masked[units])
    tokens, owners = np.where(masked[units], MASK, text.tokens)[shown], owners[shown]
    return Sentences(tokens[np.lexsort((places[units][shown], owners))], np.bincount(owners, minlength=len(text)))
