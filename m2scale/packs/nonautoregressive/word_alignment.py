"""Word alignment by IBM model 2 with a fixed diagonal prior, as in fast_align (Dyer et al. 2013)."""

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import Layout

_ITERATIONS, _WITHOUT_PRIOR = 6, 3  # the first are IBM model 1, so that words that always move are found too
_DIAGONAL_PRIOR = 4.0


def align(source: Sentences, target: Sentences) -> Sentences:
    """For each target token, the position of the source token that explains it best. No sentence may be empty."""
    sentences = target.row_ids()
    links = Layout.of(source.lengths[sentences])  # from each target token to every token of its source
    owners, places = links.row_ids(), links.positions()
    along_target = (Layout.of(target.lengths).positions() + 0.5) / target.lengths[sentences]
    prior = np.exp(-_DIAGONAL_PRIOR * np.abs((places + 0.5) / links.lengths[owners] - along_target[owners]))
    source_tokens = source.tokens[Layout.of(source.lengths).select(sentences).rows()]
    pairs, pair_of_link = np.unique(source_tokens << 32 | target.tokens[owners], return_inverse=True)
    weights = np.ones(len(prior))
    for done in range(1, _ITERATIONS + 1):
        counts = np.bincount(pair_of_link, weights / np.add.reduceat(weights, links.starts)[owners])
        weights = (counts / np.bincount(pairs >> 32, counts)[pairs >> 32])[pair_of_link]
        weights *= prior if done >= _WITHOUT_PRIOR else 1
    best = np.flatnonzero(weights == np.maximum.reduceat(weights, links.starts)[owners])
    return Sentences(places[best[np.searchsorted(best, links.starts)]], target.lengths)
