"""Decoding from right to left: by itself, and to rerank together with the ordinary decoder."""

from typing import Self

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.packed import Memory
from m2scale.packs.common.decoder import PackDecoder
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis, NBest


def reverse_each(found: list[Hypothesis]) -> list[Hypothesis]:
    return [Hypothesis(tokens[::-1], score) for tokens, score in found]


class ReversedDecoder(PackDecoder):
    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self.stack.loss(batch._replace(target=batch.target.reversed()))

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        return list(map(reverse_each, self.stack.generate(memory, limits, search, embeddings)))


class RerankedDecoder(ReversedDecoder):
    """Reranks the ordinary decoder's n-best list by the mean of its score and the right-to-left score."""

    ordinary: CausalDecoder

    def applied_to(self, base: CausalDecoder) -> Self:
        view = super().applied_to(base)
        view.ordinary = base
        return view

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        found = self.ordinary.generate(memory, limits, search, embeddings)
        if search.beam == 1:
            return found
        text = Sentences.of([each.tokens for n_best in found for each in n_best])
        repeated = memory.select(np.repeat(np.arange(len(found)), list(map(len, found))))
        losses = self.loss(DecoderBatch(text, repeated, embeddings, np.ones(len(text)))).losses.cpu().numpy()
        backwards = iter((-losses / (text.lengths + 1) ** search.length_penalty).tolist())
        both = ([Hypothesis(tokens, (score + next(backwards)) / 2) for tokens, score in n_best] for n_best in found)
        return [sorted(n_best, key=lambda each: -each.score) for n_best in both]
