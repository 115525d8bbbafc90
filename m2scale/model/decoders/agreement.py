"""Two decoders, one for each direction, learn to agree (Zhang et al. 2019). The left-to-right one translates."""

import numpy as np
import torch

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.model.decoders.decoder import Taught, Voice
from m2scale.model.decoders.pack import ForwardDecoder, draft_limits, new_stack, sampled
from m2scale.model.packed import Memory

_ONE_ROW_IN = 4  # a row's samples cost several times what its reference does


class AgreementDecoder(ForwardDecoder):
    """The symmetric KL divergence of the two, by samples.

    Each learns the other's sample, and is pushed from its own by as much as the other finds it less likely.
    """

    def __init__(self, shape: schema.Model, adapter: int) -> None:
        super().__init__(shape, adapter)
        self.backwards = new_stack(shape, adapter)

    def practise(
        self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float, seeds: np.ndarray
    ) -> Taught:
        ours, theirs = self._teach_both(target, memory, voice, (weights, weights), smoothing)
        total = ours.total + theirs.total
        if len(rows := np.flatnonzero(seeds % _ONE_ROW_IN == 0)):
            with torch.no_grad():
                samples = self._samples(memory.select(rows), voice, seeds[rows])
                twice, ones = memory.select(np.tile(rows, 2)), np.ones(len(samples))
                left, right = (each.losses for each in self._teach_both(samples, twice, voice, (ones, ones), 0.0))
            ratios = np.clip((left - right).cpu().numpy() / (samples.lengths + 1), -1, 1)
            from_left, scales = np.arange(len(samples)) < len(rows), np.tile(self.settings.agreement * weights[rows], 2)
            own = scales * np.where(from_left, ratios, 1), scales * np.where(from_left, 1, -ratios)
            total = sum((each.total for each in self._teach_both(samples, twice, voice, own, 0.0)), total)
        return ours._replace(total=total)

    def _teach_both(
        self, text: Sentences, memory: Memory, voice: Voice, weights: tuple[np.ndarray, np.ndarray], smoothing: float
    ) -> tuple[Taught, Taught]:
        return (
            self.stack.teach(text, memory, voice, weights[0], smoothing),
            self.backwards.teach(text.reversed(), memory, voice, weights[1], smoothing),
        )

    def _samples(self, memory: Memory, voice: Voice, seeds: np.ndarray) -> Sentences:
        """One for each sentence from the left, then one for each from the right; all in reading order."""
        limits = draft_limits(memory)
        left, right = (sampled(stack, memory, limits, voice, seeds) for stack in (self.stack, self.backwards))
        return Sentences.join([left, right.reversed()])
