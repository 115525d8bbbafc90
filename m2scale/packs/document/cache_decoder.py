"""A continuous cache (Tu et al. 2018): each decoder state is mixed with similar states of earlier translations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import Layout
from m2scale.kernels.linear import Linear
from m2scale.model.layers import Past
from m2scale.model.packed import Packed
from m2scale.packs.common.gated import FrozenLayersDecoder


def attended_and_final(
    decoder: Any, target: Packed, pasts: Sequence[Past], key_values: Sequence[Tensor], keys: Layout
) -> tuple[Tensor, Tensor]:
    """An ordinary decoder's states after its last attention to the memory, and at its end."""
    x = attended = target.states
    for layer, past, key_value in zip(decoder.layers, pasts, key_values, strict=True):
        attended = layer.cross_attention(layer.self_attention(x, past), target.layout, key_value, keys)
        x = layer.feed_forward(attended)
    return attended, x


class CacheDecoder(FrozenLayersDecoder):
    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        match, gate = Linear(model_config.width, model_config.width), Linear(3 * model_config.width, model_config.width)
        nn.init.eye_(match.weight)
        nn.init.zeros_(gate.weight)
        nn.init.constant_(gate.bias, -2)
        super().__init__([match, gate])
        # A state gives a distribution over tokens, so the token that was chosen is added to it.
        self.token_share = nn.Parameter(torch.full([model_config.width], 4.0))

    def cross_key_values(self, memory: Any) -> list[Any]:
        keys, states, tokens = memory.context.states.chunk(3, 1)
        return [self.ordinary.cross_key_values(memory), keys.contiguous(), states + self.token_share * tokens]

    def forward(self, target: Packed, pasts: Sequence[Past], key_values: Sequence[Any], keys: Any) -> Packed:
        (match, gate), (memory, *slots) = self.layers, key_values
        attended, x = attended_and_final(self.ordinary, target, pasts, memory, keys.memory)
        cached = kernels_for(x).attend(match(attended), *slots, target.layout, keys.context, 1, False, 0.0)
        return Packed(x.lerp(cached, gate(torch.cat([x, cached, x * cached], 1)).sigmoid()), target.layout)
