"""Translation with the weights as they are now, for online back-translation and for validation."""

from functools import cache
from itertools import pairwise

import numpy as np

from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.decoding.search import Search, beam_search, length_limits
from m2scale.decoding.stepper import Speaker
from m2scale.model.network import Network
from m2scale.model.packed import Memory
from m2scale.objectives.batches import Batch


class LiveTranslator:
    def __init__(self, network: Network, manifest: Manifest) -> None:
        self._network, self._longest = network, manifest.longest_row
        self.vocabulary = cache(manifest.vocabulary)

    def encode(self, language: str, text: Sentences) -> tuple[Memory, np.ndarray]:
        """The memory, and the longest translation of each sentence. Call it while the network is evaluating."""
        return self._network.encode([language], [text])[0], np.minimum(length_limits(text), self._longest)

    def write(self, language: str, memory: Memory, limits: np.ndarray) -> list[list[int]]:
        speaker = Speaker.of(self._network, language, self.vocabulary(language))
        # Weights that are not finite give no hypothesis.
        return [found[0].tokens if found else [] for found in beam_search(speaker, memory, limits, Search(beam=1))]

    def with_source(self, batch: Batch) -> Batch:
        """Any batch but one of online back-translation has its source already."""
        if not batch.task.route:
            return batch
        text = batch.target
        with self._network.evaluating():
            for source, target in pairwise(batch.task.route):
                text = Sentences.of(self.write(target, *self.encode(source, text)))
        return Batch(batch.task, text, batch.target)
