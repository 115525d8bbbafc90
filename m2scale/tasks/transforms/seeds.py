"""A seed for each row, so that what is drawn for it later depends on neither its worker nor its micro-batch."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from m2scale.data.vocabulary import Vocabulary
from m2scale.tasks.task import Batch, Transform


class Seeds(Transform):
    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        return replace(batch, seeds=random.integers(2**62, size=len(batch.target)))
