"""Mask-predict (Ghazvininejad et al. 2019): every pass writes the least certain places again."""

import numpy as np
from torch import nn

from m2scale.config import schema
from m2scale.data.order import hash64
from m2scale.data.vocabulary import MASK
from m2scale.kernels.layout import Layout
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.packed import Memory
from m2scale.packs.common.decoder import uniform_per_token
from m2scale.packs.nonautoregressive.parallel import Fertility, ParallelDecoder, best_tokens, count_loss, hypotheses
from m2scale.search.beam import Search
from m2scale.search.stepper import NBest


class MaskedDecoder(ParallelDecoder):
    """Its beam is the number of lengths that it tries."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.fertility = Fertility(model_config.width)
        # A copy by position assumes the source's word order, which other sources may not have.
        nn.init.zeros_(self.layers.get_parameter("copy.weight"))

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self._masked_loss(batch, np.ones(len(batch.target.tokens), bool))

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        layout = Layout.of(batch.target.lengths)
        counts = 1 + (hash64(seeds.astype(np.uint64)) / 2.0**64 * layout.lengths).astype(np.int64)
        return self._masked_loss(batch, _lowest(uniform_per_token(seeds, layout), counts, layout))

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        expected = memory.layout.sums(self.fertility(memory)).cpu().numpy()
        shortest = np.clip(np.rint(expected - (search.beam - 1) / 2), 1, np.maximum(limits - search.beam + 1, 1))
        layout = Layout.of(np.minimum(shortest[:, None] + np.arange(search.beam), limits[:, None]).ravel())
        memory = memory.select(np.repeat(np.arange(len(limits)), search.beam))
        counts, tokens, log_probs = _spread(memory, layout), np.full(layout.tokens, MASK), np.zeros(layout.tokens)
        for left in range(self.settings.passes, 0, -1):
            hidden = _lowest(log_probs, -(-layout.lengths * left // self.settings.passes), layout)
            found = best_tokens(self.fill(np.where(hidden, MASK, tokens), counts, memory, embeddings), embeddings)
            tokens, log_probs = np.where(hidden, found[0], tokens), np.where(hidden, found[1], log_probs)
        options = hypotheses(tokens, log_probs, layout, search)
        groups = (options[first : first + search.beam] for first in range(0, len(options), search.beam))
        return [sorted(own, key=lambda each: -each.score) for own in groups]

    def _masked_loss(self, batch: DecoderBatch, hidden: np.ndarray) -> DecoderLoss:
        target, memory, embeddings, weights, _ = batch
        layout = Layout.of(target.lengths)
        output = self.fill(np.where(hidden, MASK, target.tokens), _spread(memory, layout), memory, embeddings)
        words = batch.cross_entropy(output, target.tokens, hidden)
        return words.plus(count_loss(memory.layout.sums(self.fertility(memory)), layout.lengths), weights)


def _spread(memory: Memory, places: Layout) -> np.ndarray:
    """How often each state is copied, if a place takes the one that is as far through its sentence as it is."""
    owners, source = places.row_ids(), memory.layout
    offsets = (places.positions() + 0.5) / places.lengths[owners] * (source.lengths[owners] - 1)
    return np.bincount(source.starts[owners] + offsets.astype(np.int64), minlength=source.tokens)


def _lowest(values: np.ndarray, counts: np.ndarray, layout: Layout) -> np.ndarray:
    """Whether each value is among the lowest of its sentence, which has that many."""
    lowest = np.empty(len(values), bool)
    lowest[np.lexsort((values, layout.row_ids()))] = layout.positions() < np.repeat(counts, layout.lengths)
    return lowest
