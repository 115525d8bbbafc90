"""Prefix-to-prefix training (Ma et al. 2019), for every lag at once.

A row's source is cut after r words, and so its target's word t is learnt at the lag r - t + 1. The encoder runs on
the cut source alone, so nothing unread reaches the decoder.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, MASK
from m2scale.tasks.task import Batch, Term

if TYPE_CHECKING:
    from m2scale.tasks.live import LiveTranslator

_WHOLE_ONE_IN = 4


class Prefixes(Term):
    name = "prefixes"

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        assert batch.seeds is not None
        source_vocabulary, target_vocabulary = map(live.vocabulary, (batch.task.source, batch.task.target))
        sources, targets = batch.source.rows(), batch.target.rows()
        for row, seed in enumerate(batch.seeds.tolist()):
            source_ends = np.flatnonzero(source_vocabulary.word_breaks[sources[row][1:]]) + 1
            if seed % _WHOLE_ONE_IN and len(source_ends):
                read = seed // _WHOLE_ONE_IN % len(source_ends) + 1
                target_ends = np.flatnonzero(target_vocabulary.word_breaks[targets[row][1:]]) + 1
                # The next word's first token stays, since only it shows that a word is over.
                kept = [*target_ends, len(targets[row])][min(read - 1, len(target_ends))] + 1
                sources[row], targets[row] = sources[row][: source_ends[read - 1]], [*[*targets[row], END][:kept], MASK]
        return replace(batch, source=Sentences.of(sources), target=Sentences.of(targets))
