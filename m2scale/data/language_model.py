"""A small language model: interpolated trigrams of tokens, counted in a fixed sample of a language's training text."""

from collections.abc import Iterator

import numpy as np

from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.data.stream import Epochs
from m2scale.data.vocabulary import END, START

_BATCH_TOKENS, _BATCHES = 10_000, 200
_WEIGHTS = 0.1, 0.3, 0.59  # of unigrams, bigrams and trigrams. The rest is for tokens that were never seen.
_BITS = 20  # of a token, since a vocabulary has a million at most


class LanguageModel:
    def __init__(self, text: Sentences, size: int) -> None:
        self._size = size
        self._counts = [tuple(np.unique(keys, return_counts=True) for keys in order) for order in _ngram_keys(text)]

    @classmethod
    def of(cls, manifest: Manifest, language: str) -> "LanguageModel":
        batches = Epochs(manifest.store, manifest.train[language], _BATCH_TOKENS, seed=0)
        text = Sentences.join([batches.batch(number)[language] for number in range(min(len(batches), _BATCHES))])
        return cls(text, manifest.vocabulary_sizes[language])

    def mean_log_probs(self, text: Sentences) -> np.ndarray:
        """Each sentence's mean log-probability per token, including the end token."""
        probs = (1 - sum(_WEIGHTS)) / self._size
        for weight, counts, keys in zip(_WEIGHTS, self._counts, _ngram_keys(text), strict=True):
            grams, histories = map(_count_of, counts, keys)
            probs = probs + weight * grams / np.maximum(histories, 1)
        return np.bincount(text.followed_by(END).row_ids(), np.log(probs)) / (text.lengths + 1)


def _ngram_keys(text: Sentences) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each order, an integer key for the n-gram that ends at each token, and one for its history."""
    padded = text.followed_by(END).preceded_by(START).preceded_by(START).tokens
    places = np.flatnonzero(np.concatenate([np.arange(length + 3) for length in text.lengths]) >= 2)
    histories = np.zeros(len(places), np.int64)
    for distance in (1, 2, 0):
        yield histories << _BITS | padded[places], histories
        histories = histories << _BITS | padded[places - distance]


def _count_of(counts: tuple[np.ndarray, np.ndarray], keys: np.ndarray) -> np.ndarray:
    known, numbers = counts
    places = known.searchsorted(keys).clip(max=len(known) - 1)
    return numbers[places] * (known[places] == keys)
