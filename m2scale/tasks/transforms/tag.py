"""Tokens before a source that say what kind of text it is."""

from dataclasses import dataclass, replace

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import START
from m2scale.tasks.task import Batch, Transform, Vocabularies


class SyntheticTag(Transform):
    """Marks each source as synthetic, with a token that no real source has."""

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        return replace(batch, source=batch.source.followed_by(START))


@dataclass(frozen=True)
class DomainTag(Transform):
    """Puts its corpus's domain tag before each source. Some rows get none, so that no domain need be named."""

    tags: tuple[int | None, ...]  # each corpus's
    untagged_share: float = 0.1

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        assert batch.corpora is not None
        tokens = [[] if tag is None else vocabulary(batch.task.source).domain_tag(tag) for tag in self.tags]
        tagged = random.random(len(batch.source)) >= self.untagged_share
        rows = zip(batch.corpora, tagged, batch.source.rows(), strict=True)
        sources = [tokens[corpus] + row if is_tagged else row for corpus, is_tagged, row in rows]
        return replace(batch, source=Sentences.of(sources))
