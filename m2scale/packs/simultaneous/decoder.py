"""A decoder trained on prefixes of sentences, with a delay token that asks for another word (Zheng et al. 2019)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, MASK, START
from m2scale.kernels import kernels_for_logits
from m2scale.kernels.layout import to_device
from m2scale.model.decoder import DecoderBatch, DecoderLoss, NextLogits, TargetEmbeddings
from m2scale.model.packed import Memory
from m2scale.packs.common.decoder import LeftToRightDecoder


class SimultaneousDecoder(LeftToRightDecoder):
    """A target starts with MASK, not START, while its source is unfinished. A cut target ends with MASK."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.delay = nn.Linear(model_config.width + 2, 1)
        nn.init.zeros_(self.delay.weight)

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        """Teacher forcing, plus a loss that raises the delay token wherever the best token for a prefix is wrong."""
        rows, embeddings = batch.target.rows(), batch.embeddings
        unfinished = np.array([row[-1:] == [MASK] for row in rows])
        labels = Sentences.of([row[:-1] if cut else [*row, END] for row, cut in zip(rows, unfinished, strict=True)])
        inputs = _started(Sentences.of([row[:-1] for row in labels.rows()]), unfinished)
        output = self.stack.decode_seq(embeddings.embedded(inputs), batch.memory)
        words = batch.cross_entropy(output, labels.tokens)
        with torch.no_grad():
            logits = embeddings.logits(output.states)[: len(labels.tokens)]
        delays, best = self._delays(output.real_states(), logits)
        wrong = (best != to_device(labels.tokens, best.device)).float()
        losses = output.layout.sums(F.binary_cross_entropy_with_logits(delays, wrong, reduction="none"))
        return words.plus(losses, batch.weights * unfinished)

    def next_logits(
        self, prefix: Sentences, unfinished: np.ndarray, memory: Memory, embeddings: TargetEmbeddings
    ) -> NextLogits:
        states = self.stack.decode_seq(embeddings.embedded(_started(prefix, unfinished)), memory).last_states()
        logits = embeddings.logits(states)[: len(prefix)]
        return logits, self._delays(states[: len(prefix)], logits)[0].sigmoid()

    def _delays(self, states: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The delay token's logit, from each state and its best token's probability and margin; and that token."""
        log_probs, tokens = kernels_for_logits(logits).top_log_probs(logits, 2)
        certainty = torch.stack([4 * log_probs[:, 0].exp(), log_probs[:, 0] - log_probs[:, 1]], 1)
        return self.delay(torch.cat([states, certainty.to(states.dtype)], 1))[:, 0].float(), tokens[:, 0]


def _started(prefix: Sentences, unfinished: np.ndarray) -> Sentences:
    return prefix.preceded_by(np.where(unfinished, MASK, START))
