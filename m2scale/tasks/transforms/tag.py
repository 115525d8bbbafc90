"""Tagged back-translation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from m2scale.data.vocabulary import START, Vocabulary
from m2scale.tasks.task import Batch, Transform


class SyntheticTag(Transform):
    """Marks each source as synthetic, with a token that no real source has."""

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        return replace(batch, source=batch.source.followed_by(START))
