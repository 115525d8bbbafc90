"""A seed for each row, so that what is drawn for it later depends on neither its worker nor its micro-batch."""

from dataclasses import dataclass, replace

import numpy as np

from m2scale.tasks.task import Batch, Transform, Vocabularies


class Seeds(Transform):
    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        return replace(batch, seeds=random.integers(2**62, size=len(batch.target)))


@dataclass(frozen=True)
class Repeat(Seeds):
    """Keeps the first 1 / `times` of the targets and repeats each that often, with a different seed each time."""

    times: int

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        target = batch.target.select(np.arange(-(-len(batch.target) // self.times)).repeat(self.times))
        return super().__call__(replace(batch, source=target, target=target), random, vocabulary)
