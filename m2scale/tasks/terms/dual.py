"""Dual learning (He et al. 2016): a sentence is translated several times, and each sample is translated back.

The way back is the task's own, and learns by likelihood. The way there learns by REINFORCE, from how well each sample
gives the sentence back, and how fluent it is. With no language model it is the autoencoder of Cheng et al. (2016).
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.languages.direction import Direction
from m2scale.model.keys import decoding_modules
from m2scale.tasks.task import Batch, Forward, Mirror, Needs, Term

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

    def needs(self, direction: Direction, shape: schema.Model) -> Needs:
        there = frozenset(decoding_modules(direction.source, shape))
        return Needs(trains=there, mirror=Mirror.LEARNING, decodings=1, searches=1)

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        assert batch.seeds is not None
        samples = live.sample(batch.target, batch.task.target, batch.task.source, batch.seeds, _SAMPLED_TOKENS)
        scores = live.language_model(batch.task.source).mean_log_probs(samples) if self.with_language_model else 0
        fluency = Sentences(np.zeros(len(samples)) + scores, np.ones(len(samples), np.int64))
        return replace(batch, source=samples, sides={self.name: fluency}, seeds=None)

    def loss(self, batch: Batch, seen: Forward) -> "Tensor":
        from m2scale.model.packed import Packed

        assert seen.mirror is not None
        returned = -seen.losses.cpu().numpy() / (batch.target.lengths + 1)
        rewards = (returned + _FLUENCY_SHARE * batch.sides[self.name].tokens).reshape(-1, self.block_rows)
        advantages = np.clip(rewards - rewards.mean(1, keepdims=True), -1, 1).ravel()
        return seen.network.teach(batch.task.source, batch.source, Packed.join([seen.mirror]), advantages).total
