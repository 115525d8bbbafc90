"""A first decoder drafts from right to left, and a second reads its states beside the memory (Zhang et al. 2018)."""

import numpy as np
import torch
from torch import nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import START
from m2scale.model.decoders.decoder import Taught, Voice
from m2scale.model.decoders.pack import PackDecoder, best_of, draft_limits, new_stack
from m2scale.model.packed import Memory, Packed
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis, Stepper


class AsynchronousDecoder(PackDecoder):
    """The draft is the model's own in training too, since a reference would give the answer away."""

    def __init__(self, shape: schema.Model, adapter: int) -> None:
        super().__init__(shape, adapter)
        self.backwards, self.link = new_stack(shape, adapter), nn.Linear(shape.width, shape.width)

    def teach(self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float) -> Taught:
        return self.stack.teach(target, self._with_draft(memory, voice), voice, weights, smoothing)

    def practise(
        self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float, seeds: np.ndarray
    ) -> Taught:
        second = self.teach(target, memory, voice, weights, smoothing)
        first = self.backwards.teach(target.reversed(), memory, voice, weights, smoothing)
        return second._replace(total=first.total + second.total)

    def write(self, memory: Memory, limits: np.ndarray, search: Search, voice: Voice) -> list[list[Hypothesis]]:
        return self.stack.write(self._with_draft(memory, voice), limits, search, voice)

    def stepper(self, memory: Memory, capacity: int, voice: Voice) -> Stepper:
        return self.stack.stepper(self._with_draft(memory, voice), capacity, voice)

    def _with_draft(self, memory: Memory, voice: Voice) -> Memory:
        with torch.no_grad():
            draft = best_of(self.backwards.write(memory, draft_limits(memory), Search(beam=1), voice))
            states = self.backwards.run(voice.embedded(draft.preceded_by(START)), memory)
        return Packed.beside([memory, Packed(self.link(states.states), states.layout)])
