"""The Transformer attention bridge (TAB)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from m2scale.config import schema
from m2scale.kernels.layout import Layout, filled
from m2scale.model.layers import BridgeLayer, sinusoids
from m2scale.model.packed import Memory, Packed


class AttentionBridge(nn.Module):
    """The TAB: learned queries read the encoder's output, so every sentence becomes the same number of vectors."""

    def __init__(self, shape: schema.Model) -> None:
        super().__init__()
        queries = sinusoids(torch.arange(shape.bridge.queries), shape.width)
        self.queries = nn.Parameter(queries) if shape.bridge.learned_queries else queries
        layers = [BridgeLayer(shape) for _ in range(shape.bridge.layers)]
        layers[0].cross_attention.start_by_position(sharpness=2)
        nn.init.eye_(layers[0].cross_attention.output.weight)
        self.layers = nn.ModuleList(layers)

    def forward(self, encoded: Packed) -> Memory:
        layout = Layout.of(np.full(len(encoded.layout), len(self.queries)))
        queries = self.queries.to(encoded.states, non_blocking=True).repeat(len(layout), 1)
        x = F.pad(queries, (0, 0, 0, filled(layout.tokens) - layout.tokens))
        for layer in self.layers:
            x = layer(x, layout, encoded.states, encoded.layout)
        return Packed(x, layout)
