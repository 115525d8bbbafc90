"""Noise on the source side: typos, and other segmentations into subwords."""

from dataclasses import dataclass, replace

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import PAD, SPECIAL_TOKENS, Vocabulary
from m2scale.tasks.task import Batch, Transform, Vocabularies
from m2scale.text.typos import SHORTEST_WORD, misspelt


@dataclass(frozen=True)
class Typos(Transform):
    """Misspells some words of each source. With `extra`, the copy goes into the batch's extras under that name."""

    share: float  # of the words
    extra: str = ""

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        noisy = self._misspelt(batch.source, vocabulary(batch.task.source), random)
        return replace(batch, extras=batch.extras | {self.extra: noisy}) if self.extra else replace(batch, source=noisy)

    def _misspelt(self, text: Sentences, vocabulary: Vocabulary, random: np.random.Generator) -> Sentences:
        """Only the chosen words are spelt out and encoded again, so that this keeps up with a GPU."""
        opens, lettered = vocabulary.word_starts[text.tokens], vocabulary.is_alphabetic[text.tokens]
        edges = np.flatnonzero(np.append(opens | ~lettered | (np.diff(text.row_ids(), prepend=-1) > 0), True))
        starts, ends = edges[:-1], edges[1:]
        chosen = opens[starts] & lettered[starts] & (random.random(len(starts)) < self.share)
        starts, ends, tokens = starts[chosen], ends[chosen], text.tokens.tolist()
        words = ["".join(vocabulary.spellings[t] for t in tokens[a:b])[1:] for a, b in zip(starts, ends, strict=True)]
        long = np.flatnonzero([len(word) >= SHORTEST_WORD for word in words])
        letters = "".join(words).lower()
        draws = random.random((len(long), 3))
        typos = [misspelt(words[n], letters, draw) for n, draw in zip(long, draws, strict=True)]
        new = [[piece + SPECIAL_TOKENS for piece in pieces] for pieces in vocabulary.piece_ids(typos)]
        return text.spliced(starts[long], ends[long], new)


@dataclass(frozen=True)
class SplitPieces(Transform):
    """Subword sampling. SentencePiece's own cannot be seeded for a batch, so resuming would not be exact."""

    share: float  # of the tokens

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        halves = vocabulary(batch.task.source).halves[batch.source.tokens]
        positions = np.flatnonzero((halves[:, 0] != PAD) & (random.random(len(halves)) < self.share))
        return replace(batch, source=batch.source.spliced(positions, positions + 1, halves[positions].tolist()))
