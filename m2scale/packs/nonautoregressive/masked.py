"""Mask-predict (Ghazvininejad et al. 2019): every pass masks the least certain tokens, and predicts them again."""

import numpy as np
from torch import nn

from m2scale.config import schema
from m2scale.data.order import hash64
from m2scale.data.vocabulary import MASK
from m2scale.kernels.layout import Layout
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.packed import Memory
from m2scale.packs.common.decoder import uniform_per_token
from m2scale.packs.nonautoregressive import parallel
from m2scale.search.beam import Search
from m2scale.search.stepper import NBest


class MaskPredictDecoder(parallel.NonAutoregressiveDecoder):
    """Its beam is a length beam: the number of target lengths that it tries."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.fertility = parallel.Fertility(model_config.width)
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
        counts, tokens, log_probs = _uniform_copy(memory, layout), np.full(layout.tokens, MASK), np.zeros(layout.tokens)
        for left in range(self.settings.passes, 0, -1):
            masked = _lowest(log_probs, -(-layout.lengths * left // self.settings.passes), layout)
            output = self.fill(np.where(masked, MASK, tokens), counts, memory, embeddings)
            found = parallel.best_tokens(output, embeddings)
            tokens, log_probs = np.where(masked, found[0], tokens), np.where(masked, found[1], log_probs)
        # Lengths compete by their mean log-probability. With the length penalty alone, the shortest would win.
        predicted = np.clip(np.rint(expected), 1, limits).repeat(search.beam)
        scales = ((predicted + 1) / (layout.lengths + 1)) ** (1 - search.length_penalty)
        options = parallel.hypotheses(tokens, log_probs * scales.repeat(layout.lengths), layout, search)
        groups = (options[first : first + search.beam] for first in range(0, len(options), search.beam))
        return [sorted(n_best, key=lambda each: -each.score) for n_best in groups]

    def _masked_loss(self, batch: DecoderBatch, masked: np.ndarray) -> DecoderLoss:
        target, memory, embeddings, weights, _ = batch
        layout = Layout.of(target.lengths)
        output = self.fill(np.where(masked, MASK, target.tokens), _uniform_copy(memory, layout), memory, embeddings)
        words = batch.cross_entropy(output, target.tokens, masked)
        return words.plus(parallel.count_loss(memory.layout.sums(self.fertility(memory)), layout.lengths), weights)


def _uniform_copy(memory: Memory, target: Layout) -> np.ndarray:
    """How often each source state is copied, if each target position takes the one at its relative position."""
    owners, source = target.row_ids(), memory.layout
    offsets = (target.positions() + 0.5) / target.lengths[owners] * (source.lengths[owners] - 1)
    return np.bincount(source.starts[owners] + offsets.astype(np.int64), minlength=source.tokens)


def _lowest(values: np.ndarray, counts: np.ndarray, layout: Layout) -> np.ndarray:
    """A mask of each sentence's `counts` lowest values."""
    lowest = np.empty(len(values), bool)
    lowest[np.lexsort((values, layout.row_ids()))] = layout.positions() < np.repeat(counts, layout.lengths)
    return lowest
