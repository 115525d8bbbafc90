"""Fertility (Gu et al. 2018): each source state is copied once for each token that it becomes, then decoded at once.

A lexical table gives the word alignments that fertilities are learnt from, as in IBM model 2. It is indexed by a source
token's state and not by its id, so one table serves every source language.
"""

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, MASK, PAD
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.packed import Memory, Packed
from m2scale.packs.nonautoregressive import parallel
from m2scale.search.beam import Search
from m2scale.search.stepper import IMPOSSIBLE, NBest

_DIAGONAL_PRIOR = 6.0


class FertilityDecoder(parallel.NonAutoregressiveDecoder):
    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.fertility = parallel.Fertility(model_config.width)
        self.table = nn.Linear(model_config.width, model_config.width)

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        target, memory, embeddings, weights, _ = batch
        lexical = self._lexical_logits(memory, embeddings)
        table_losses, counts = _align(lexical.log_softmax(1, dtype=torch.float32), memory.layout, target)
        words = batch.cross_entropy(self._fill(counts, lexical, memory, embeddings), target.tokens)
        fertility_losses = memory.layout.sums(parallel.count_loss(self.fertility(memory), counts))
        return words.plus(table_losses + fertility_losses, weights)

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        counts = whole_counts(self.fertility(memory).cpu().numpy(), memory.layout, limits)
        lexical = self._lexical_logits(memory, embeddings) if self.settings.copies == "translations" else None
        output = self._fill(counts, lexical, memory, embeddings)
        tokens, log_probs = parallel.best_tokens(output, embeddings)
        return [[each] for each in parallel.hypotheses(tokens, log_probs, output.layout, search)]

    def _lexical_logits(self, memory: Memory, embeddings: TargetEmbeddings) -> Tensor:
        """[source tokens, vocabulary]: the logits of each one's translation."""
        return embeddings.logits(self.table(memory.states))[: memory.layout.tokens]

    def _fill(self, counts: np.ndarray, lexical: Tensor | None, memory: Memory, embeddings: TargetEmbeddings) -> Packed:
        return self.fill(self._input_tokens(counts, lexical, memory), counts, memory, embeddings)

    def _input_tokens(self, counts: np.ndarray, lexical: Tensor | None, memory: Memory) -> np.ndarray:
        """The target token that each copy is given, or MASK."""
        if lexical is None or self.settings.copies != "translations":
            return np.full(counts.sum(), MASK)
        return np.repeat(END + 1 + parallel.best_of_logits(lexical.detach()[:, END + 1 :].contiguous())[0], counts)


def _align(log_probs: Tensor, source: Layout, target: Sentences) -> tuple[Tensor, np.ndarray]:
    """Each sentence's loss under the table, and how many target tokens each source token explains best."""
    grid, labels = source.padding(log_probs.device), target.grid(PAD)
    positions = [(np.arange(n.max()) + 0.5) / np.maximum(n, 1)[:, None] for n in (source.lengths, target.lengths)]
    distances = to_device(np.abs(positions[0][:, :, None] - positions[1][:, None]).astype(np.float32), log_probs.device)
    prior = (-_DIAGONAL_PRIOR * distances).masked_fill(~grid.real[:, :, None], IMPOSSIBLE).log_softmax(1)
    joint = log_probs[grid.rows[:, :, None], to_device(labels, log_probs.device)[:, None]] + prior
    real = np.arange(labels.shape[1]) < target.lengths[:, None]
    aligned = (source.starts[:, None] + joint.argmax(1).cpu().numpy())[real]
    return -(joint.logsumexp(1) * to_device(real, joint.device)).sum(1), np.bincount(aligned, minlength=source.tokens)


def whole_counts(expected: np.ndarray, source: Layout, limits: np.ndarray) -> np.ndarray:
    """Rounds fertilities by largest remainder, which keeps their sum. A sentence gets 1 to `limit` tokens.

    Rounding their running sum would let one uncertain token change the counts of certain ones after it.
    """
    counts = []
    for given, limit in zip(np.split(expected, source.starts[1:]), limits, strict=True):
        fertilities = np.nan_to_num(given, nan=1, posinf=limit).clip(1e-6)  # the scores show an overflow
        total = int(np.clip(np.rint(fertilities.sum()), 1, limit))
        shares = fertilities * min(1, limit / fertilities.sum())
        whole = shares.astype(np.int64)
        whole[np.argsort(whole - shares, kind="stable")[: total - whole.sum()]] += 1
        counts.append(whole)
    return np.concatenate(counts)
