"""From frames of features to states that the bridge can read."""

import numpy as np
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Frames
from m2scale.kernels.layout import Layout, filled, to_device
from m2scale.kernels.linear import Linear
from m2scale.model.embedding import add_positions
from m2scale.model.layers import EncoderLayer
from m2scale.model.network import Network
from m2scale.model.packed import Memory, Packed


class FeatureEncoder(nn.Module):
    """A linear projection and Transformer layers over frames, such as a pretrained encoder's states."""

    def __init__(self, model_config: schema.Model, inner_width: int = 0) -> None:
        super().__init__()
        pack, width = model_config.pack_settings, model_config.width
        self.norm, project = nn.LayerNorm(width), Linear(pack.features, inner_width or width)
        self.layers = nn.ModuleList([project, *(EncoderLayer(model_config) for _ in range(pack.layers))])

    def forward(self, frames: Frames) -> Packed:
        source = self._projected(frames)
        x = self._with_positions(source)
        for layer in self.layers[1:]:
            x = layer(x, source.layout)
        return Packed(x, source.layout)

    def memory(self, frames: Frames, network: Network) -> Memory:
        return network.bridge(self(frames))

    def _projected(self, frames: Frames) -> Packed:
        rows = np.pad(frames.values, ((0, filled(len(frames.values)) - len(frames.values)), (0, 0)))
        features = to_device(rows, self.norm.weight.device).to(self.norm.weight.dtype)
        return Packed(self.layers[0](features), Layout.of(frames.lengths))

    def _with_positions(self, source: Packed) -> Tensor:
        x, layout = self.norm(source.states), source.layout
        return add_positions(x * x.shape[1] ** -0.5, np.pad(layout.positions(), (0, len(x) - layout.tokens)))
