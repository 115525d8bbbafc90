"""A first decoder drafts from right to left, and a second reads its states beside the memory (Zhang et al. 2018)."""

import numpy as np
import torch
from torch import nn

from m2scale.config import schema
from m2scale.data.vocabulary import START
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.packed import Memory, Packed
from m2scale.packs.common.decoder import PackDecoder, best_of, draft_limits, new_stack
from m2scale.search.beam import Search
from m2scale.search.stepper import NBest, Stepper


class AsynchronousDecoder(PackDecoder):
    """The draft is generated in training too, since a teacher-forced one would give the answer away."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.backwards, self.link = new_stack(model_config, adapter), nn.Linear(model_config.width, model_config.width)

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self.stack.loss(batch._replace(memory=self._with_draft(batch.memory, batch.embeddings)))

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        second, first = self.loss(batch), self.backwards.loss(batch._replace(target=batch.target.reversed()))
        return second._replace(total=first.total + second.total)

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        return self.stack.generate(self._with_draft(memory, embeddings), limits, search, embeddings)

    def stepper(self, memory: Memory, capacity: int, embeddings: TargetEmbeddings) -> Stepper:
        return self.stack.stepper(self._with_draft(memory, embeddings), capacity, embeddings)

    def _with_draft(self, memory: Memory, embeddings: TargetEmbeddings) -> Memory:
        with torch.no_grad():
            draft = best_of(self.backwards.generate(memory, draft_limits(memory), Search(beam=1), embeddings))
            states = self.backwards.decode_seq(embeddings.embedded(draft.preceded_by(START)), memory)
        return Packed.concatenate([memory, Packed(self.link(states.states), states.layout)])
