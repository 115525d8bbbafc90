"""CTC with glancing (Gu and Kong 2021): one pass predicts a token or a blank for each frame of an upsampled memory."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.vocabulary import END, MASK
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings, weighted_sum
from m2scale.model.packed import Memory, Packed
from m2scale.packs.common.ctc_lattice import BLANK, Lattice, is_emitted
from m2scale.packs.common.decoder import uniform_per_token
from m2scale.packs.nonautoregressive.parallel import NonAutoregressiveDecoder, best_of_logits
from m2scale.search.beam import Search
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis, NBest

_GLANCING_RATIO = 0.5  # reference frames that training reveals, for each that the first pass got wrong


class CtcDecoder(NonAutoregressiveDecoder):
    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.blank = nn.Linear(model_config.width, 1)
        nn.init.constant_(self.blank.bias, 5.0)  # half of the frames are blank, where a token has one in thousands

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self._ctc_loss(batch, np.full(self._frames(batch.memory).tokens, MASK))

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        with torch.no_grad():
            layout = self._frames(batch.memory)
            _, logits = self._logits(np.full(layout.tokens, MASK), batch.memory, batch.embeddings)
            aligned = Lattice(logits, layout, batch.target).best_path()
            wrong = np.add.reduceat(best_of_logits(logits)[0] != aligned, layout.starts) / layout.lengths
        glanced = uniform_per_token(seeds, layout) < np.repeat(_GLANCING_RATIO * wrong, layout.lengths)
        return self._ctc_loss(batch, np.where(glanced, aligned, MASK))

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        layout, found = self._frames(memory), []
        _, logits = self._logits(np.full(layout.tokens, MASK), memory, embeddings)
        logits[:, END] = IMPOSSIBLE
        path, log_probs = best_of_logits(logits)
        for start, end, limit in zip(layout.starts, layout.starts + layout.lengths, limits, strict=True):
            tokens = path[start:end][is_emitted(path[start:end])][:limit].tolist()
            if not tokens:  # a translation has a token or more
                tokens = [BLANK + 1 + int(logits[start:end, BLANK + 1 :].amax(0).argmax())]
            score = float(log_probs[start:end].sum()) / (len(tokens) + 1) ** search.length_penalty
            found.append([Hypothesis(tokens, score)])
        return found

    def _frames(self, memory: Memory) -> Layout:
        return Layout.of(memory.layout.lengths * self.settings.stretch)

    def _logits(self, tokens: np.ndarray, memory: Memory, embeddings: TargetEmbeddings) -> tuple[Packed, Tensor]:
        output = self.fill(tokens, np.full(memory.layout.tokens, self.settings.stretch), memory, embeddings)
        logits = embeddings.logits(output.states)
        logits[:, BLANK] = self.blank(output.states)[:, 0]
        return output, logits[: len(tokens)]

    def _ctc_loss(self, batch: DecoderBatch, glanced: np.ndarray) -> DecoderLoss:
        target, memory, embeddings, weights, smoothing = batch
        output, logits = self._logits(glanced, memory, embeddings)
        layout, log_probs = output.layout, F.log_softmax(logits, 1, dtype=torch.float32)
        lattice = Lattice(log_probs, layout, target)
        uniform = -layout.sums(log_probs.mean(1)) / self.settings.stretch
        losses = ((1 - smoothing) * lattice.losses() + smoothing * uniform) * to_device(lattice.fits, logits.device)
        return DecoderLoss(weighted_sum(losses, weights), losses.detach(), output)
