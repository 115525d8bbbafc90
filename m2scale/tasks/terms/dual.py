"""Dual learning (He et al. 2016): a sentence is translated several times, and each sample is translated back.

The backward direction is the task's, and learns by likelihood. The forward direction learns by REINFORCE: a sample's
reward is how well it reconstructs the sentence, plus its fluency under a language model. With no language model this is
the autoencoder of Cheng et al. (2016).
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.model.keys import decoding_modules
from m2scale.tasks.task import Batch, ForwardPass, Needs, TargetEncoding, Term

if TYPE_CHECKING:
    from torch import Tensor

    from m2scale.tasks.live import LiveTranslator

_TOP_K = 2  # more would mostly teach the backward direction to read mistakes
_FLUENCY_WEIGHT = 0.25


@dataclass(frozen=True)
class Dual(Term):
    name = "dual"
    block_rows = 2  # the samples of one sentence

    with_language_model: bool

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        forward_decoder = frozenset(decoding_modules(direction.source, model_config))
        return Needs(trains=forward_decoder, target_encoding=TargetEncoding.LEARNING, decodings=1, searches=1)

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        assert batch.seeds is not None
        samples = live.sample(batch.target, batch.task.target, batch.task.source, batch.seeds, _TOP_K)
        scores = live.language_model(batch.task.source).mean_log_probs(samples) if self.with_language_model else 0
        return replace(batch, source=samples, rewards=_FLUENCY_WEIGHT * (np.zeros(len(samples)) + scores), seeds=None)

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.model.packed import Packed

        assert forward.target_encoding is not None
        reconstruction = -forward.losses.cpu().numpy() / (batch.target.lengths + 1)
        rewards = (reconstruction + batch.rewards).reshape(-1, self.block_rows)
        advantages = np.clip(rewards - rewards.mean(1, keepdims=True), -1, 1).ravel()
        memory = Packed.join([forward.target_encoding])
        return forward.network.loss(batch.task.source, batch.source, memory, advantages).total
