"""A seed for each row, so that what is drawn for it later depends on neither its worker nor its micro-batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from m2scale.data.vocabulary import Vocabulary
from m2scale.tasks.task import Batch, Transform


class Seeds(Transform):
    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        return replace(batch, seeds=random.integers(2**62, size=len(batch.target)))


@dataclass(frozen=True)
class Repeat(Seeds):
    """The batch keeps its size: each of its first targets stands several times, with a seed for each."""

    times: int

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        target = batch.target.select(np.arange(-(-len(batch.target) // self.times)).repeat(self.times))
        return super().__call__(replace(batch, source=target, target=target), random, vocabulary)
