"""A stack of encoder layers."""

from torch import nn

from m2scale.config import schema
from m2scale.model.layers import Adapter, EncoderLayer, final_norm
from m2scale.model.packed import Packed


class Encoder(nn.Module):
    """A language's encoder. Shared by all languages, it is the SEL bridge."""

    def __init__(self, model_config: schema.Model, layers: int, adapter: int = 0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(model_config) for _ in range(layers))
        self.norm = final_norm(model_config)
        self.adapter = Adapter(model_config.width, adapter) if adapter else None  # it runs after the bridge

    def forward(self, source: Packed) -> Packed:
        x = source.states
        for layer in self.layers:
            x = layer(x, source.layout)
        return Packed(self.norm(x), source.layout)
