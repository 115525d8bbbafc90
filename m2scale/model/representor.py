"""One set of layers encodes and decodes (Wang et al. 2019). In a group, each language has its own cross-attention."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.layers import DecoderLayer
from m2scale.model.packed import Packed


class Representor(CausalDecoder):
    def __init__(self, model_config: schema.Model, tokens: int, languages: list[str]) -> None:
        super().__init__(model_config, tokens)
        self.languages, self.encoder_layers = languages, model_config.encoder_layers
        for layer in self.layers:  # by target, since weights for each pair would leave zero-shot pairs none
            layer.later_crossings = nn.ModuleList(DecoderLayer(model_config).cross_attention for _ in languages[1:])

    def encode(self, source: Packed) -> Packed:
        x = source.states
        layers: Any = self.layers[: self.encoder_layers]
        for layer in layers:
            unmasked = copy.copy(layer.self_attention)
            unmasked.causal = False
            x = layer.feed_forward(unmasked(x, source.layout))
        return Packed(_unflipped(x) if len(layers) == len(self.layers) else x, source.layout)

    def as_decoder(self, language: str) -> "Representor":
        """A view of these layers with that target language's cross-attention."""
        if not (index := self.languages.index(language)):
            return self
        layers: Any = self.layers
        view_layers = [_with_children(layer, cross_attention=layer.later_crossings[index - 1]) for layer in layers]
        return _with_children(self, layers=nn.ModuleList(view_layers))


def _with_children(module: nn.Module, **children: nn.Module) -> Any:
    view: Any = copy.copy(module)
    view._modules = module._modules | children
    return view


def _unflipped(x: Tensor) -> Tensor:
    """A decoder's last norm starts with every other sign flipped, which would hide positions from cross-attention."""
    return x * (torch.arange(x.shape[1], device=x.device) % 2 * 2 - 1)
