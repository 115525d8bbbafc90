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
from m2scale.model.layers import CrossAttention, Past
from m2scale.model.packed import Packed
from m2scale.packs.common.decoder import with_projection_of


class _TwoLayouts(NamedTuple):
    memory: Layout
    context: Layout

    def select(self, sentences: np.ndarray) -> "_TwoLayouts":
        return _TwoLayouts(self.memory.select(sentences), self.context.select(sentences))


@dataclass(frozen=True, eq=False)
class ContextMemory(Packed):
    """A memory together with the encoded context, which the pack's decoder attends to separately."""

    context: Packed

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "ContextMemory":
        whole = Packed.join(parts)
        return cls(whole.states, whole.layout, Packed.join([part.context for part in parts]))

    @property
    def keys(self) -> _TwoLayouts:
        return _TwoLayouts(self.layout, self.context.layout)


class GatedAttention(nn.Module):
    """Cross-attention whose result a learned gate mixes into each state. The gate starts almost shut."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.attention, self.gate = CrossAttention(model_config), Linear(2 * model_config.width, model_config.width)
        nn.init.zeros_(self.gate.weight)
        nn.init.constant_(self.gate.bias, -2)

    def forward(self, x: Tensor, layout: Layout, key_value: Tensor, keys: Layout) -> Tensor:
        attended = self.attention(x, layout, key_value, keys)
        return x.lerp(attended, self.gate(torch.cat([x, attended], 1)).sigmoid())


class FrozenLayersDecoder(CausalDecoder):
    """A decoder of a ContextMemory. It runs the frozen layers of `ordinary`, and trains only `layers`."""

    ordinary: Any

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        nn.Module.__init__(self)
        self.layers = nn.ModuleList(layers)
        self.register_parameter("projection", None)

    def applied_to(self, base: CausalDecoder) -> Self:
        view = with_projection_of(base, self)
        view.ordinary = base
        return view

    @property
    def depth(self) -> int:
        return self.ordinary.depth


class GatedDecoder(FrozenLayersDecoder):
    """After each layer has attended to the memory, it attends to the earlier sentences, or to the picture."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(GatedAttention(model_config) for _ in range(model_config.decoder_layers))

    def cross_key_values(self, memory: Any) -> list[Any]:
        in_context = (layer.get_submodule("attention.key_value")(memory.context.states) for layer in self.layers)
        return list(zip(self.ordinary.cross_key_values(memory), in_context, strict=True))

    def forward(self, target: Packed, pasts: Sequence[Past], key_values: Sequence[Any], keys: Any) -> Packed:
        x, layout = target.states, target.layout
        layers = zip(self.ordinary.layers, self.layers, pasts, key_values, strict=True)
        for frozen, gated, past, (memory, context) in layers:
            x = frozen.cross_attention(frozen.self_attention(x, past), layout, memory, keys.memory)
            x = frozen.feed_forward(gated(x, layout, context, keys.context))
        return Packed(x, layout)
