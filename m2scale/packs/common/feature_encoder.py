"""From frames of features to states that the bridge can read."""

import numpy as np
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Frames
from m2scale.kernels.layout import Layout, filled, to_device
from m2scale.kernels.linear import Linear
from m2scale.model.embedding import placed
from m2scale.model.layers import EncoderLayer
from m2scale.model.network import Network
from m2scale.model.packed import Memory, Packed


class FeatureEncoder(nn.Module):
    """For a pretrained encoder's states of text. Speech builds on it."""

    def __init__(self, model_config: schema.Model, inner_width: int = 0) -> None:
        super().__init__()
        assert model_config.pack is not None
        self.norm, project = (
            nn.LayerNorm(model_config.width),
            Linear(model_config.pack.features, inner_width or model_config.width),
        )
        self.layers = nn.ModuleList([project, *(EncoderLayer(model_config) for _ in range(model_config.pack.layers))])

    def forward(self, frames: Frames) -> Packed:
        source = self._projected(frames)
        x = self._placed(source)
        for layer in self.layers[1:]:
            x = layer(x, source.layout)
        return Packed(x, source.layout)

    def memory(self, frames: Frames, network: Network) -> Memory:
        return network.bridge(self(frames))

    def _projected(self, frames: Frames) -> Packed:
        rows = np.pad(frames.values, ((0, filled(len(frames.values)) - len(frames.values)), (0, 0)))
        features = to_device(rows, self.norm.weight.device).to(self.norm.weight.dtype)
        return Packed(self.layers[0](features), Layout.of(frames.lengths))

    def _placed(self, source: Packed) -> Tensor:
        x, layout = self.norm(source.states), source.layout
        return placed(x * x.shape[1] ** -0.5, np.pad(layout.positions(), (0, len(x) - layout.tokens)))
