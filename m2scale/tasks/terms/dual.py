"""Dual learning (He et al. 2016): a sentence is translated several times, and each sample is translated back.

The way back is the task's own, and learns by likelihood. The way there learns by REINFORCE, from how well each sample
gives the sentence back, and how fluent it is. With no language model it is the autoencoder of Cheng et al. (2016).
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

_SAMPLED_TOKENS = 2  # more would mostly teach the way back to read mistakes
_FLUENCY_SHARE = 0.25


@dataclass(frozen=True)
class Dual(Term):
    name = "dual"
    block_rows = 2  # the samples of one sentence

    with_language_model: bool

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        there = frozenset(decoding_modules(direction.source, model_config))
        return Needs(trains=there, target_encoding=TargetEncoding.LEARNING, decodings=1, searches=1)

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        assert batch.seeds is not None
        samples = live.sample(batch.target, batch.task.target, batch.task.source, batch.seeds, _SAMPLED_TOKENS)
        scores = live.language_model(batch.task.source).mean_log_probs(samples) if self.with_language_model else 0
        return replace(batch, source=samples, rewards=_FLUENCY_SHARE * (np.zeros(len(samples)) + scores), seeds=None)

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.model.packed import Packed

        assert forward.target_encoding is not None
        returned = -forward.losses.cpu().numpy() / (batch.target.lengths + 1)
        rewards = (returned + batch.rewards).reshape(-1, self.block_rows)
        advantages = np.clip(rewards - rewards.mean(1, keepdims=True), -1, 1).ravel()
        return forward.network.loss(
            batch.task.source, batch.source, Packed.join([forward.target_encoding]), advantages
        ).total
