"""Mask-predict (Ghazvininejad et al. 2019): every pass writes the least certain places again."""

import numpy as np
from torch import nn

from m2scale.config import schema
from m2scale.data.order import scramble
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import MASK
from m2scale.kernels.layout import Layout
from m2scale.model.decoders.decoder import Taught, Voice, taught
from m2scale.model.decoders.pack import draws
from m2scale.model.decoders.parallel import Fertility, ParallelDecoder, best_tokens, count_loss, hypotheses
from m2scale.model.packed import Memory
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis


class MaskedDecoder(ParallelDecoder):
    """Its beam is the number of lengths that it tries."""

    def __init__(self, shape: schema.Model, adapter: int) -> None:
        super().__init__(shape, adapter)
        self.fertility = Fertility(shape.width)
        # A copy by position assumes the source's word order, which other sources may not have.
        nn.init.zeros_(self.layers.get_parameter("copy.weight"))

    def teach(self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float) -> Taught:
        return self._taught(np.ones(len(target.tokens), bool), target, memory, voice, weights, smoothing)

    def practise(
        self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float, seeds: np.ndarray
    ) -> Taught:
        layout = Layout.of(target.lengths)
        counts = 1 + (scramble(seeds.astype(np.uint64)) / 2.0**64 * layout.lengths).astype(np.int64)
        hidden = _lowest(draws(seeds, layout), counts, layout)
        return self._taught(hidden, target, memory, voice, weights, smoothing)

    def write(self, memory: Memory, limits: np.ndarray, search: Search, voice: Voice) -> list[list[Hypothesis]]:
        expected = memory.layout.sums(self.fertility(memory)).cpu().numpy()
        shortest = np.clip(np.rint(expected - (search.beam - 1) / 2), 1, np.maximum(limits - search.beam + 1, 1))
        layout = Layout.of(np.minimum(shortest[:, None] + np.arange(search.beam), limits[:, None]).ravel())
        memory = memory.select(np.repeat(np.arange(len(limits)), search.beam))
        counts, tokens, log_probs = _spread(memory, layout), np.full(layout.tokens, MASK), np.zeros(layout.tokens)
        for left in range(self.settings.passes, 0, -1):
            hidden = _lowest(log_probs, -(-layout.lengths * left // self.settings.passes), layout)
            found = best_tokens(self.fill(np.where(hidden, MASK, tokens), counts, memory, voice), voice)
            tokens, log_probs = np.where(hidden, found[0], tokens), np.where(hidden, found[1], log_probs)
        options = hypotheses(tokens, log_probs, layout, search)
        groups = (options[first : first + search.beam] for first in range(0, len(options), search.beam))
        return [sorted(own, key=lambda each: -each.score) for own in groups]

    def _taught(
        self, hidden: np.ndarray, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float
    ) -> Taught:
        layout = Layout.of(target.lengths)
        output = self.fill(np.where(hidden, MASK, target.tokens), _spread(memory, layout), memory, voice)
        words = taught(output, target.tokens, voice.projection, np.repeat(weights, layout.lengths) * hidden, smoothing)
        return words.plus(count_loss(memory.layout.sums(self.fertility(memory)), layout.lengths), weights)


def _spread(memory: Memory, places: Layout) -> np.ndarray:
    """How often each state is copied, if a place takes the one that is as far through its sentence as it is."""
    owners, source = places.owners(), memory.layout
    offsets = (places.positions() + 0.5) / places.lengths[owners] * (source.lengths[owners] - 1)
    return np.bincount(source.starts[owners] + offsets.astype(np.int64), minlength=source.tokens)


def _lowest(values: np.ndarray, counts: np.ndarray, layout: Layout) -> np.ndarray:
    """Whether each value is among the lowest of its sentence, which has that many."""
    lowest = np.empty(len(values), bool)
    lowest[np.lexsort((values, layout.owners()))] = layout.positions() < np.repeat(counts, layout.lengths)
    return lowest
