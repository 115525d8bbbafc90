"""Some rows lose their picture, so that text alone is still translated."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from m2scale.config.pack import PICTURE
from m2scale.data.vocabulary import Vocabulary
from m2scale.tasks.task import Batch, Transform

_SHARE = 0.2


class DropPictures(Transform):
    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        if PICTURE not in batch.sides:
            return batch
        kept = batch.sides[PICTURE].emptied(random.random(len(batch.source)) < _SHARE)
        return replace(batch, sides=batch.sides | {PICTURE: kept})
