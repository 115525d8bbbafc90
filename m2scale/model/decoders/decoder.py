"""What every kind of decoder offers: its loss and its search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import UserError
from m2scale.kernels.int8 import Int8Linear
from m2scale.kernels.layout import Layout, to_device
from m2scale.kernels.linear import FixedLinear
from m2scale.kernels.vocabulary import projected_loss
from m2scale.model.packed import Memory, Packed
from m2scale.search.beam import Search
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis, Stepper


@dataclass(frozen=True)
class Voice:
    """One language's way into a decoder and out of it. A group's decoder has several."""

    embed: Callable[[np.ndarray | Tensor, np.ndarray], Tensor]  # tokens and their positions → [rows, width]
    projection: Tensor  # [vocabulary, width]
    logits: Callable[[Tensor], Tensor]

    def embedded(self, text: Sentences) -> Packed:
        layout = Layout.of(text.lengths)
        return Packed(self.embed(text.tokens, layout.positions()), layout)

    def for_search(self, vocabulary: Vocabulary, in_int8: bool = False) -> "Voice":
        """Its logits rule out the tokens that no translation holds."""
        bias = self.projection.new_zeros(len(self.projection))
        bias[vocabulary.unspeakable] = IMPOSSIBLE
        return replace(self, logits=(Int8Linear if in_int8 else FixedLinear)(self.projection, bias))


class Taught(NamedTuple):
    total: Tensor  # []: the weighted sum to learn from
    losses: Tensor  # [sentences]: each one's own loss, with no weight and no gradient
    states: Packed  # the last layer's output
    token_losses: Tensor | None = None  # [rows]: the loss of each of those states, where each has a label

    def plus(self, losses: Tensor, weights: np.ndarray) -> "Taught":
        """With another loss for each sentence, which is learnt from but not reported."""
        return self._replace(total=self.total + scaled(losses, weights))


def scaled(losses: Tensor, weights: np.ndarray) -> Tensor:
    return losses @ to_device(weights.astype(np.float32), losses.device)


def taught(output: Packed, labels: np.ndarray, projection: Tensor, weights: np.ndarray, smoothing: float) -> Taught:
    """Each state predicts its label. `weights` has one for each state."""
    layout, device = output.layout, output.states.device
    filler = 0, len(output.states) - layout.tokens
    scales = to_device(np.pad(weights, filler).astype(np.float32), device)
    total, losses = projected_loss(
        output.states, projection, to_device(np.pad(labels, filler), device), scales, smoothing
    )
    return Taught(total, layout.sums(losses), output, losses)


class Decoder(nn.Module, ABC):
    projection: Tensor | None  # with none, the language's embedding serves

    @abstractmethod
    def teach(self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float) -> Taught:
        """The loss of writing `target`, with a weight for each sentence."""

    def practise(
        self, target: Sentences, memory: Memory, voice: Voice, weights: np.ndarray, smoothing: float, seeds: np.ndarray
    ) -> Taught:
        """The loss to train on, where that is another. It draws only from each sentence's seed."""
        return self.teach(target, memory, voice, weights, smoothing)

    @abstractmethod
    def write(self, memory: Memory, limits: np.ndarray, search: Search, voice: Voice) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, best first, of at most its limit of tokens."""

    def stepper(self, memory: Memory, capacity: int, voice: Voice) -> Stepper:
        """For searches that choose one token after another, and write at most `capacity` in all."""
        raise UserError("This decoder does not write from left to right, so it cannot sample.")

    def go_on(
        self, written: Sentences, unfinished: np.ndarray, memory: Memory, voice: Voice
    ) -> tuple[Tensor, Tensor | None]:
        """For sources that may be unfinished: the next token's logits, and the delay token's chance if it has one."""
        raise UserError("This decoder needs the whole source, so it cannot wait.")


@dataclass(frozen=True)
class Speaker:
    """A decoder that is ready to write one language."""

    decoder: Decoder
    voice: Voice

    def write(self, memory: Memory, limits: np.ndarray, search: Search) -> list[list[Hypothesis]]:
        return self.decoder.write(memory, limits, search, self.voice)

    def stepper(self, memory: Memory, capacity: int) -> Stepper:
        return self.decoder.stepper(memory, capacity, self.voice)

    def go_on(self, written: Sentences, unfinished: np.ndarray, memory: Memory) -> tuple[Tensor, Tensor | None]:
        return self.decoder.go_on(written, unfinished, memory, self.voice)
