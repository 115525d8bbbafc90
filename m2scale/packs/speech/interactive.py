"""The synchronous decoder's two streams write a translation and its transcript (Liu et al. 2020).

Its tokens are the target's, and after those the spoken language's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, PAD, SPECIAL_TOKENS
from m2scale.kernels.layout import to_device
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.packs.bidirectional.synchronous import SynchronousDecoder
from m2scale.search.beam import Search
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis, NBest


class InteractiveDecoder(SynchronousDecoder):
    """It reads a CtcOutput. Its second stream learns what the recogniser heard, so a row needs no transcript."""

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        memory: Any = batch.memory
        transcript = Sentences(memory.transcript.tokens + len(batch.embeddings.projection), memory.transcript.lengths)
        return self._one_stream_loss(
            batch._replace(embeddings=_both(batch.embeddings, memory.embeddings)), transcript, seeds
        )

    def generate(self, memory: Any, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        return self.generate_both(memory, limits, search, embeddings)[0]

    def generate_both(
        self, memory: Any, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings
    ) -> tuple[list[NBest], list[NBest]]:
        found, first = (
            self._search(memory, limits, search, _both(embeddings, memory.embeddings)),
            len(embeddings.projection),
        )
        return found[::2], [
            [Hypothesis([t - first for t in each.tokens], each.score) for each in own] for own in found[1::2]
        ]

    def _allowed(self, logits: Tensor, streams: np.ndarray, memory: Any) -> Tensor:
        """Each stream keeps to its own language."""
        tokens, first = (
            torch.arange(logits.shape[1], device=logits.device),
            logits.shape[1] - len(memory.embeddings.projection),
        )
        theirs = (tokens >= first + SPECIAL_TOKENS) | (tokens == END)
        allowed = torch.where(to_device(streams % 2 == 1, logits.device)[:, None], theirs, tokens < first)
        return logits.masked_fill(~allowed, IMPOSSIBLE)


def _both(ours: TargetEmbeddings, theirs: TargetEmbeddings) -> TargetEmbeddings:
    first = len(ours.projection)

    def embed(tokens: np.ndarray | Tensor, positions: np.ndarray) -> Tensor:
        assert isinstance(tokens, np.ndarray)
        is_theirs = tokens >= first
        x = ours.embed(np.where(is_theirs, PAD, tokens), positions)
        chosen = to_device(np.pad(is_theirs, (0, len(x) - len(tokens))), x.device)[:, None]
        return torch.where(chosen, theirs.embed(np.where(is_theirs, tokens - first, PAD), positions), x)

    projection = torch.cat([ours.projection, theirs.projection])
    return TargetEmbeddings(embed, projection, lambda x: torch.cat([ours.logits(x), theirs.logits(x)], 1))
