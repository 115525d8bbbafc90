"""The noise that denoising learns to undo."""

import numpy as np

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.vocab import MASK


def add_noise(text: Sentences, noise: schema.Noise, random: np.random.Generator) -> Sentences:
    """Delete tokens, mask others, and move each by at most `noise.shuffle` places. No sentence is left empty."""
    owners, fate = text.owners(), random.random(len(text.tokens))
    kept = fate >= noise.delete
    emptied = (np.bincount(owners[kept], minlength=len(text)) == 0) & (text.lengths > 0)
    kept[(np.cumsum(text.lengths) - text.lengths)[emptied]] = True
    masked = (fate >= noise.delete) & (fate < noise.delete + noise.mask)
    tokens, owners = np.where(masked, MASK, text.tokens)[kept], owners[kept]
    places = np.arange(len(tokens)) + random.random(len(tokens)) * (noise.shuffle + 1)
    return Sentences(tokens[np.lexsort((places, owners))], np.bincount(owners, minlength=len(text)))
