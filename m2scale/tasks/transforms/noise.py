"""Denoising: a sentence is restored from a noisy copy."""

from dataclasses import dataclass, replace

import numpy as np

from m2scale.config import schema
from m2scale.data.noise import add_noise
from m2scale.tasks.task import Batch, Transform, Vocabularies


@dataclass(frozen=True)
class Noise(Transform):
    settings: schema.Noise

    @property
    def source_share(self) -> float:
        return 1 - self.settings.delete

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        word_starts = vocabulary(batch.task.source).word_starts if self.settings.unit == "word" else None
        return replace(batch, source=add_noise(batch.source, self.settings, random, word_starts))
