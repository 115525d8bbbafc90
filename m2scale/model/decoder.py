"""The interface of every decoder: its loss and its search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import UserError
from m2scale.kernels.layout import Layout, to_device
from m2scale.kernels.linear import FixedLinear
from m2scale.kernels.vocabulary import projected_loss
from m2scale.model.embedding import DecoderInputs
from m2scale.model.packed import Memory, Packed
from m2scale.search.beam import Search
from m2scale.search.sampling import sample
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis, NBest, Stepper, capacity_for

NextLogits = tuple[Tensor, Tensor | None]  # and the probability that a simultaneous decoder should read on instead


@dataclass(frozen=True)
class TargetEmbeddings:
    """One language's input embedding and output projection. A decoder that languages share has one for each."""

    embed: Callable[[np.ndarray | Tensor, np.ndarray], Tensor]  # tokens and their positions → [rows, width]
    projection: Tensor  # [vocabulary, width]
    logits: Callable[[Tensor], Tensor]
    bias: Tensor | None = None  # [vocabulary]
    before_start: tuple[int, ...] = ()  # tokens that the decoder reads first, and predicts nothing from
    inputs: Callable[[int], DecoderInputs] | None = None  # `embed` as tables, which the compiled search needs

    def embedded(self, text: Sentences) -> Packed:
        """The input states of whole sentences."""
        layout = Layout.of(text.lengths)
        return Packed(self.embed(text.tokens, layout.positions()), layout)

    def for_search(
        self, vocabulary: Vocabulary, linear: Callable[[Tensor, Tensor], nn.Module] = FixedLinear
    ) -> "TargetEmbeddings":
        """A copy whose logits rule out the vocabulary's banned tokens. They come from linear(weight, bias)."""
        bias = self.projection.new_zeros(len(self.projection)) if self.bias is None else self.bias.detach().clone()
        bias.index_fill_(0, to_device(np.array(vocabulary.banned_ids, np.int64), bias.device), IMPOSSIBLE)
        return replace(self, logits=linear(self.projection, bias))


class DecoderLoss(NamedTuple):
    total: Tensor  # []: the weighted sum to differentiate
    losses: Tensor  # [sentences]: unweighted, with no gradient
    states: Packed  # the last layer's output
    token_losses: Tensor | None = None  # [rows]: the loss of each of those states, where each has a label

    def plus(self, losses: Tensor, weights: np.ndarray) -> "DecoderLoss":
        """Add an auxiliary loss for each sentence to the total. The reported losses stay as they are."""
        return self._replace(total=self.total + weighted_sum(losses, weights))


def weighted_sum(losses: Tensor, weights: np.ndarray) -> Tensor:
    return losses @ to_device(weights.astype(np.float32), losses.device)


class DecoderBatch(NamedTuple):
    target: Sentences
    memory: Memory
    embeddings: TargetEmbeddings
    weights: np.ndarray  # [sentences]
    smoothing: float = 0.0

    def cross_entropy(self, output: Packed, labels: np.ndarray, mask: np.ndarray | int = 1) -> DecoderLoss:
        """The loss of predicting one label from each of `output`'s states. The total counts those in `mask`."""
        layout, device, filler = output.layout, output.states.device, (0, len(output.states) - output.layout.tokens)
        scales = to_device(np.pad(np.repeat(self.weights, layout.lengths) * mask, filler).astype(np.float32), device)
        padded = to_device(np.pad(labels, filler), device)
        projection, bias = self.embeddings.projection, self.embeddings.bias
        total, losses = projected_loss(output.states, projection, padded, scales, self.smoothing, bias)
        return DecoderLoss(total, layout.sums(losses), output, losses)


class Decoder(nn.Module, ABC):
    projection: Tensor | None  # None where the output projection is tied to the language's embedding

    @abstractmethod
    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        """The negative log-likelihood of the targets, as validation and scoring measure it."""

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        """The loss to train on, where that differs. Whatever it draws at random comes from each sentence's seed."""
        return self.loss(batch)

    @abstractmethod
    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        """Each sentence's hypotheses, of at most its limit of tokens."""

    def stepper(self, memory: Memory, capacity: int, embeddings: TargetEmbeddings) -> Stepper:
        """Incremental decoding, for a search that feeds it at most `capacity` tokens in all."""
        raise UserError("This decoder does not write from left to right, so it cannot sample.")

    def sample(
        self, memory: Memory, limits: np.ndarray, seeds: np.ndarray, k: int, top_p: float, embeddings: TargetEmbeddings
    ) -> list[Hypothesis]:
        """A hypothesis for each sentence, drawn from the k likeliest tokens, cut to the nucleus of mass `top_p`."""
        return sample(self.stepper(memory, capacity_for(limits), embeddings), limits, seeds, k, top_p)

    def next_logits(
        self, prefix: Sentences, unfinished: np.ndarray, memory: Memory, embeddings: TargetEmbeddings
    ) -> NextLogits:
        """The logits of the token after each prefix. `unfinished` marks the sources that have not ended yet."""
        raise UserError("This decoder needs the whole source, so it cannot wait.")


@dataclass(frozen=True)
class Generator:
    """A decoder bound to one target language, for inference."""

    decoder: Decoder
    embeddings: TargetEmbeddings

    def generate(self, memory: Memory, limits: np.ndarray, search: Search) -> list[NBest]:
        return self.decoder.generate(memory, limits, search, self.embeddings)

    def stepper(self, memory: Memory, capacity: int) -> Stepper:
        return self.decoder.stepper(memory, capacity, self.embeddings)

    def sample(self, memory: Memory, limits: np.ndarray, seeds: np.ndarray, k: int, top_p: float) -> list[Hypothesis]:
        return self.decoder.sample(memory, limits, seeds, k, top_p, self.embeddings)

    def next_logits(self, prefix: Sentences, unfinished: np.ndarray, memory: Memory) -> NextLogits:
        return self.decoder.next_logits(prefix, unfinished, memory, self.embeddings)
