"""Tokens before a source that say what kind of text it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import START, Vocabulary
from m2scale.tasks.task import Batch, Transform


class SyntheticTag(Transform):
    """Marks each source as synthetic, with a token that no real source has."""

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        return replace(batch, source=batch.source.followed_by(START))


@dataclass(frozen=True)
class DomainTag(Transform):
    """Some rows go without theirs, so that the model also translates with no domain named."""

    tags: tuple[int | None, ...]  # each corpus's
    untagged_share: float = 0.1

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        assert batch.corpora is not None
        tokens = [[] if tag is None else vocabulary(batch.task.source).domain_tag(tag) for tag in self.tags]
        rows = zip(
            batch.corpora, random.random(len(batch.source)) >= self.untagged_share, batch.source.rows(), strict=True
        )
        return replace(
            batch, source=Sentences.of([tokens[corpus] + row if kept else row for corpus, kept, row in rows])
        )
