"""What all decoder packs share. Each holds copies of the ordinary decoder's layers, and uses its frozen vocabulary."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.order import hash64
from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import Layout
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.decoder import Decoder, DecoderBatch, DecoderLoss, NextLogits, TargetEmbeddings
from m2scale.model.packed import Memory
from m2scale.packs.common.kinds import stack_config
from m2scale.search.beam import Search
from m2scale.search.sampling import sample
from m2scale.search.stepper import NBest, Stepper, capacity_for

_LAYER = re.compile(r"(?<=^layers\.)\d+")


def new_stack(model_config: schema.Model, adapter: int) -> CausalDecoder:
    """The layers of an ordinary decoder, with no output projection."""
    return CausalDecoder(stack_config(model_config), 0, adapter)


def copied_layers(ordinary: Mapping[str, Tensor], stack: nn.Module) -> dict[str, Tensor]:
    """The ordinary decoder's weights for a stack of any depth, whose layers are spread from its first to its last."""

    def depth(names: Iterable[str]) -> int:
        return len({found[0] for name in names if (found := _LAYER.search(name))})

    names = list(stack.state_dict())
    chosen = np.linspace(0, depth(ordinary) - 1, depth(names))
    # Only the last layer is trained to feed the output projection, so a deeper stack repeats the others.
    chosen = np.floor(chosen) if depth(names) > depth(ordinary) else chosen.round()
    return {name: ordinary[_LAYER.sub(lambda number: str(int(chosen[int(number[0])])), name)] for name in names}


def uniform_per_token(seeds: np.ndarray, layout: Layout) -> np.ndarray:
    """A number from 0 to 1 for each token, which depends only on its sentence's seed and its position."""
    return hash64((np.repeat(seeds, layout.lengths) + layout.positions() + 1).astype(np.uint64)) / 2.0**64


def draft_limits(memory: Memory) -> np.ndarray:
    """Length limits for the drafts that a decoder generates internally. They do not depend on the reference."""
    return 2 * memory.layout.lengths + 8


def best_of(found: list[NBest]) -> Sentences:
    return Sentences.of([n_best[0].tokens if n_best else [] for n_best in found])


def sampled(
    decoder: Decoder, memory: Memory, limits: np.ndarray, embeddings: TargetEmbeddings, seeds: np.ndarray
) -> Sentences:
    """A draft for each sentence, from the 4 likeliest tokens, cut to those that hold 0.8 of the probability."""
    drawn = sample(decoder.stepper(memory, capacity_for(limits), embeddings), limits, seeds.astype(np.uint64), 4, 0.8)
    return Sentences.of([each.tokens for each in drawn])


def with_projection_of(base: CausalDecoder, pack: Decoder) -> Any:
    """A shallow copy of the pack's decoder that uses the ordinary decoder's output projection."""
    view: Any = copy.copy(pack)
    view._parameters, view._modules = pack._parameters | {"projection": base.projection}, dict(pack._modules)
    return view


class PackDecoder(Decoder):
    """The base class of decoder packs. `stack` is a trainable copy of the ordinary decoder's layers."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__()
        self.settings, self.stack = model_config.pack_settings, new_stack(model_config, adapter)
        self.register_parameter("projection", None)

    def applied_to(self, base: CausalDecoder) -> Self:
        return with_projection_of(base, self)

    def initial_weights(self, ordinary: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The ordinary decoder's weights, for each of this decoder's stacks."""
        stacks = ((name, child) for name, child in self.named_children() if isinstance(child, CausalDecoder))
        return {f"{name}.{key}": each for name, stack in stacks for key, each in copied_layers(ordinary, stack).items()}


class LeftToRightDecoder(PackDecoder):
    """A further-trained copy of the ordinary decoder. It is the control for the other kinds."""

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self.stack.loss(batch)

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        return self.stack.generate(memory, limits, search, embeddings)

    def stepper(self, memory: Memory, capacity: int, embeddings: TargetEmbeddings) -> Stepper:
        return self.stack.stepper(memory, capacity, embeddings)

    def next_logits(
        self, prefix: Sentences, unfinished: np.ndarray, memory: Memory, embeddings: TargetEmbeddings
    ) -> NextLogits:
        return self.stack.next_logits(prefix, unfinished, memory, embeddings)
