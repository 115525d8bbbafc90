"""Runs a decoder one token at a time. All decoding state lives here, none on the modules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from m2scale.kernels.int8 import Int8Linear
from m2scale.kernels.layout import Layout
from m2scale.model.network import Network
from m2scale.model.packed import Memory
from m2scale.vocab import Vocabulary

IMPOSSIBLE = -30000.0  # a logit that is never chosen, and that fp16 can hold


@dataclass(frozen=True)
class Speaker:
    """What it takes to write one language."""

    embed: Callable[[np.ndarray, np.ndarray], Tensor]
    decoder: Any
    logits: Callable[[Tensor], Tensor]

    @classmethod
    def of(cls, network: Network, language: str, vocabulary: Vocabulary, in_int8: bool = False) -> "Speaker":
        weight = network.projection(language)
        bias = weight.new_zeros(len(weight))
        bias[vocabulary.unspeakable] = IMPOSSIBLE
        logits = Int8Linear(weight, bias) if in_int8 else partial(F.linear, weight=weight, bias=bias)
        embed = partial(network.module("embedding", language), language=language)
        return cls(embed, network.module("decoder", language), logits)


class Stepper:
    """Keys and values are written once and never moved: a hypothesis lists the rows that its ancestors wrote.

    Cross-attention keys exist once per sentence, and all of its hypotheses read them in place.
    """

    def __init__(self, speaker: Speaker, memory: Memory, capacity: int) -> None:
        self._speaker, self._keys = speaker, memory.layout
        layers, width = speaker.decoder.layers, memory.states.shape[1]
        read = speaker.decoder.adapter(memory.states)
        self._key_values = [layer.cross_attention.key_value(read) for layer in layers]
        self._histories = [memory.states.new_empty(capacity, 2 * width) for _ in layers]
        self._ancestry = np.empty((len(memory.layout), 0), np.int64)  # [hypotheses, steps]
        self._written = 0

    def step(self, sentences: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        """The next token's logits, [hypotheses, vocabulary].

        Hypothesis i is the last step's hypothesis parents[i] followed by tokens[i]. They are grouped by sentence,
        with the same number for each of `sentences`.
        """
        count, position = len(tokens), self._ancestry.shape[1]
        self._ancestry = np.column_stack([self._ancestry[parents], self._written + np.arange(count)])
        self._written += count
        queries, keys = Layout.of(np.full(len(sentences), count // len(sentences))), self._keys.select(sentences)
        x = self._speaker.embed(tokens, np.full(count, position))
        for layer, history, key_value in zip(
            self._speaker.decoder.layers, self._histories, self._key_values, strict=True
        ):
            x = layer.self_attention.step(x, history, self._ancestry)
            x = layer.feed_forward(layer.cross_attention(x, queries, key_value, keys))
        return self._speaker.logits(x)[:count]
