"""Decoders that keep the ordinary one's frozen layers, and add their own between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.kernels.layout import Layout
from m2scale.kernels.linear import Linear
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.layers import CrossAttention, KVCache
from m2scale.model.packed import Packed
from m2scale.packs.common.decoder import with_projection_of


class BothKeys(NamedTuple):
    own: Layout
    context: Layout

    def select(self, sentences: np.ndarray) -> "BothKeys":
        return BothKeys(self.own.select(sentences), self.context.select(sentences))


@dataclass(frozen=True, eq=False)
class ContextMemory(Packed):
    """A memory with more rows for each sentence, which the pack's decoder attends to by themselves."""

    context: Packed

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "ContextMemory":
        whole = Packed.join(parts)
        return cls(whole.states, whole.layout, Packed.join([part.context for part in parts]))

    @property
    def keys(self) -> BothKeys:
        return BothKeys(self.layout, self.context.layout)


class GatedAttention(nn.Module):
    """Mixes each state with what it finds in other rows. The gate starts almost shut."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.attention, self.gate = CrossAttention(model_config), Linear(2 * model_config.width, model_config.width)
        nn.init.zeros_(self.gate.weight)
        nn.init.constant_(self.gate.bias, -2)

    def forward(self, x: Tensor, layout: Layout, key_value: Tensor, keys: Layout) -> Tensor:
        found = self.attention(x, layout, key_value, keys)
        return x.lerp(found, self.gate(torch.cat([x, found], 1)).sigmoid())


class FrozenLayersDecoder(CausalDecoder):
    """It reads a ContextMemory."""

    ordinary: Any

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        nn.Module.__init__(self)
        self.layers = nn.ModuleList(layers)
        self.register_parameter("projection", None)

    def applied_to(self, base: CausalDecoder) -> Self:
        twin = with_projection_of(base, self)
        twin.ordinary = base
        return twin

    @property
    def depth(self) -> int:
        return self.ordinary.depth


class GatedDecoder(FrozenLayersDecoder):
    """After each layer has attended to the memory, it attends to the earlier sentences, or to the picture."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(GatedAttention(model_config) for _ in range(model_config.decoder_layers))

    def read(self, memory: Any) -> list[Any]:
        asides = (layer.get_submodule("attention.key_value")(memory.context.states) for layer in self.layers)
        return list(zip(self.ordinary.read(memory), asides, strict=True))

    def forward(self, target: Packed, seen: Sequence[Layout | KVCache], key_values: Sequence[Any], keys: Any) -> Packed:
        x, layout = target.states, target.layout
        for frozen, gated, past, (own, context) in zip(
            self.ordinary.layers, self.layers, seen, key_values, strict=True
        ):
            x = frozen.cross_attention(frozen.self_attention(x, past), layout, own, keys.own)
            x = frozen.feed_forward(gated(x, layout, context, keys.context))
        return Packed(x, layout)
