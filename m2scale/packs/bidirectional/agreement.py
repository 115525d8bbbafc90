"""Two decoders, one for each direction, learn to agree (Zhang et al. 2019). The left-to-right one translates."""

import numpy as np
import torch

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.packed import Memory
from m2scale.packs.common.decoder import LeftToRightDecoder, draft_limits, new_stack, sampled

_ONE_ROW_IN = 4  # a row's samples cost several times what its reference does


class AgreementDecoder(LeftToRightDecoder):
    """Adds the symmetric KL divergence of the two decoders to their losses, estimated from samples.

    Each decoder learns the other's sample, and unlearns its own by as much as the other finds it less likely.
    """

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.backwards = new_stack(model_config, adapter)

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        forward, backward = self._both_losses(batch, batch.weights)
        total = forward.total + backward.total
        if len(rows := np.flatnonzero(seeds % _ONE_ROW_IN == 0)):
            with torch.no_grad():
                samples = self._samples(batch.memory.select(rows), batch.embeddings, seeds[rows])
                memory = batch.memory.select(np.tile(rows, 2))
                drafts = DecoderBatch(samples, memory, batch.embeddings, np.ones(len(samples)))
                left, right = (each.losses for each in self._both_losses(drafts, drafts.weights))
            ratios = np.clip((left - right).cpu().numpy() / (samples.lengths + 1), -1, 1)
            from_left = np.arange(len(samples)) < len(rows)
            scales = np.tile(self.settings.agreement * batch.weights[rows], 2)
            drafts = drafts._replace(weights=scales * np.where(from_left, ratios, 1))
            on_drafts = self._both_losses(drafts, scales * np.where(from_left, 1, -ratios))
            total = total + on_drafts[0].total + on_drafts[1].total
        return forward._replace(total=total)

    def _both_losses(self, batch: DecoderBatch, backward_weights: np.ndarray) -> tuple[DecoderLoss, DecoderLoss]:
        backward = batch._replace(target=batch.target.reversed(), weights=backward_weights)
        return self.stack.loss(batch), self.backwards.loss(backward)

    def _samples(self, memory: Memory, embeddings: TargetEmbeddings, seeds: np.ndarray) -> Sentences:
        """A sample of each sentence from the left-to-right decoder, then from the other; all in reading order."""
        limits = draft_limits(memory)
        left, right = (sampled(stack, memory, limits, embeddings, seeds) for stack in (self.stack, self.backwards))
        return Sentences.join([left, right.reversed()])
