"""Decoders that keep the ordinary one's frozen layers, and add their own between them."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from torch import nn

from m2scale.config import schema
from m2scale.kernels.layout import Layout
from m2scale.model.decoders.causal import CausalDecoder
from m2scale.model.decoders.pack import with_projection_of
from m2scale.model.layers import History
from m2scale.model.packed import Packed
from m2scale.model.readers.reader import GatedAttention


class FrozenLayersDecoder(CausalDecoder):
    """It reads an Accompanied memory."""

    ordinary: Any

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        nn.Module.__init__(self)
        self.layers = nn.ModuleList(layers)
        self.register_parameter("projection", None)

    def over(self, base: CausalDecoder) -> Self:
        twin = with_projection_of(base, self)
        twin.ordinary = base
        return twin

    @property
    def depth(self) -> int:
        return self.ordinary.depth


class GatedDecoder(FrozenLayersDecoder):
    """After each layer has attended to the memory, it attends to the earlier sentences, or to the picture."""

    def __init__(self, shape: schema.Model, adapter: int) -> None:
        super().__init__(GatedAttention(shape) for _ in range(shape.decoder_layers))

    def read(self, memory: Any) -> list[Any]:
        asides = (layer.get_submodule("attention.key_value")(memory.aside.states) for layer in self.layers)
        return list(zip(self.ordinary.read(memory), asides, strict=True))

    def forward(self, target: Packed, seen: Sequence[Layout | History], key_values: Sequence[Any], keys: Any) -> Packed:
        x, layout = target.states, target.layout
        for frozen, gated, past, (own, aside) in zip(self.ordinary.layers, self.layers, seen, key_values, strict=True):
            x = frozen.cross_attention(frozen.self_attention(x, past), layout, own, keys.own)
            x = frozen.feed_forward(gated(x, layout, aside, keys.aside))
        return Packed(x, layout)
