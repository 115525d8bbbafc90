"""Decoding from right to left: by itself, and to rerank together with the ordinary decoder."""

from typing import Self

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.model.decoders.causal import CausalDecoder
from m2scale.model.decoders.decoder import Taught, Voice
from m2scale.model.decoders.pack import PackDecoder
from m2scale.model.packed import Memory
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis


def turned(found: list[Hypothesis]) -> list[Hypothesis]:
    return [Hypothesis(tokens[::-1], score) for tokens, score in found]


class ReversedDecoder(PackDecoder):
    def teach(self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float) -> Taught:
        return self.stack.teach(target.reversed(), memory, voice, weights, smoothing)

    def write(self, memory: Memory, limits: np.ndarray, search: Search, voice: Voice) -> list[list[Hypothesis]]:
        return list(map(turned, self.stack.write(memory, limits, search, voice)))


class RerankedDecoder(ReversedDecoder):
    """The ordinary decoder's n-best list, by the mean of both directions' scores."""

    ordinary: CausalDecoder

    def over(self, base: CausalDecoder) -> Self:
        twin = super().over(base)
        twin.ordinary = base
        return twin

    def write(self, memory: Memory, limits: np.ndarray, search: Search, voice: Voice) -> list[list[Hypothesis]]:
        found = self.ordinary.write(memory, limits, search, voice)
        if search.beam == 1:
            return found
        text = Sentences.of([each.tokens for own in found for each in own])
        repeated = memory.select(np.repeat(np.arange(len(found)), list(map(len, found))))
        losses = self.teach(text, repeated, voice, np.ones(len(text)), 0.0).losses.cpu().numpy()
        backwards = iter((-losses / (text.lengths + 1) ** search.length_penalty).tolist())
        both = ([Hypothesis(tokens, (score + next(backwards)) / 2) for tokens, score in own] for own in found)
        return [sorted(own, key=lambda each: -each.score) for own in both]
