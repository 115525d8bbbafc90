"""The Transformer attention bridge (TAB): queries read the encoder's output, and decoders see only the result."""

import numpy as np
import torch
from torch import nn

from m2scale.config import schema
from m2scale.kernels.layout import Layout
from m2scale.model.layers import BridgeLayer, sinusoids
from m2scale.model.packed import Memory, Packed


class TokenBridge(nn.Module):
    """Each token's state, with a learned offset, is a query. The memory is as long as the sentence."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(model_config.width))
        self.layers = nn.ModuleList(BridgeLayer(model_config) for _ in range(model_config.bridge.layers))

    def forward(self, encoded: Packed) -> Memory:
        return _run_layers(self.layers, self.queries_for(encoded), encoded)

    def queries_for(self, encoded: Packed) -> Packed:
        return Packed(encoded.states + self.offset, encoded.layout)


class FixedBridge(nn.Module):
    """The published TAB. Its queries are the same for all sentences, so every memory has the same length."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        queries = sinusoids(torch.arange(model_config.bridge.fixed_length), model_config.width)
        self.queries = nn.Parameter(queries) if model_config.bridge.learned_queries else queries
        layers = [BridgeLayer(model_config) for _ in range(model_config.bridge.layers)]
        layers[0].cross_attention.init_diagonal(sharpness=2)
        nn.init.eye_(layers[0].cross_attention.output.weight)
        self.layers = nn.ModuleList(layers)

    def forward(self, encoded: Packed) -> Memory:
        return _run_layers(self.layers, self.queries_for(encoded), encoded)

    def queries_for(self, encoded: Packed) -> Packed:
        layout = Layout.of(np.full(len(encoded.layout), len(self.queries)))
        queries = Packed(self.queries.to(encoded.states, non_blocking=True).repeat(len(layout), 1), layout)
        return Packed(queries.zero_filled(), layout)


def _run_layers(layers: nn.ModuleList, queries: Packed, encoded: Packed) -> Memory:
    x = queries.states
    for layer in layers:
        x = layer(x, queries.layout, encoded.states, encoded.layout)
    return Packed(x, queries.layout)
