"""The modules. Each is placed, frozen, optimized and saved as a whole."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from m2scale.config import schema
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import Layout, filled, to_device
from m2scale.kernels.vocabulary import lookup
from m2scale.keys import ModuleKey
from m2scale.model.layers import Adapter, BridgeLayer, DecoderLayer, EncoderLayer, sinusoids
from m2scale.model.packed import Memory, Packed
from m2scale.model.sizes import vocabulary_size
from m2scale.vocab import END, START


def _token_table(tokens: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(tokens, width) * width**-0.5)


class Embedding(nn.Module):
    """A language's input embedding, which its encoder and its decoder share.

    Where languages share one, each has its own start and end tokens: those are its language tokens.
    """

    def __init__(self, shape: schema.Model, tokens: int, languages: list[str]) -> None:
        super().__init__()
        self.rate, self.languages = shape.dropout, languages
        self.weight = _token_table(tokens, shape.width)
        self.tags = _token_table(len(languages), shape.width) if len(languages) > 1 else None

    def forward(self, tokens: np.ndarray, positions: np.ndarray, language: str) -> torch.Tensor:
        """[tokens] twice → [rows, width], with filler rows at the end."""
        width, device = self.weight.shape[1], self.weight.device
        inputs = np.zeros((2, filled(len(tokens))), np.int64)
        inputs[:, : len(tokens)] = tokens, positions
        token_ids, places = to_device(inputs, device)
        waves = sinusoids(torch.arange(positions.max() + 1, device=device), width).to(self.weight.dtype)
        x = waves.index_select(0, places).add_(lookup(self.weight, token_ids), alpha=width**0.5)
        if self.tags is not None:
            marks = (token_ids == START) | (token_ids == END)
            x = x.add(marks[:, None] * self.tags[self.languages.index(language)], alpha=width**0.5)
        return kernels_for(x).dropout(x, self.rate if self.training else 0.0)


class Encoder(nn.Module):
    """A language's encoder. Shared by all languages, it is the SEL bridge."""

    def __init__(self, shape: schema.Model, layers: int, adapter: int = 0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(layers))
        self.adapter = Adapter(shape.width, adapter) if adapter else None  # it runs after the bridge

    def forward(self, source: Packed) -> Packed:
        x = source.states
        for layer in self.layers:
            x = layer(x, source.layout)
        return Packed(x, source.layout)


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


class Decoder(nn.Module):
    def __init__(self, shape: schema.Model, tokens: int, adapter: int = 0) -> None:
        super().__init__()
        layers = [DecoderLayer(shape) for _ in range(shape.decoder_layers)]
        # With a tied output, a new decoder would otherwise predict its own input with near certainty.
        layers[-1].feed_forward.norm.weight.data[::2] = -1
        self.layers = nn.ModuleList(layers)
        self.projection = None if shape.tie_output else _token_table(tokens, shape.width)
        self.adapter = Adapter(shape.width, adapter) if adapter else nn.Identity()

    def forward(self, target: Packed, memory: Memory) -> Packed:
        x, read = target.states, self.adapter(memory.states)
        for layer in self.layers:
            x = layer(x, target.layout, read, memory.layout)
        return Packed(x, target.layout)


def build_module(key: ModuleKey, shape: schema.Model, vocabulary_sizes: Mapping[str, int], seed: int = 0) -> nn.Module:
    """A new module whose weights depend on the seed and its key alone, not on what else a worker builds."""
    with torch.random.fork_rng(devices=[]):
        own_seed = np.random.SeedSequence([seed, zlib.crc32(str(key).encode())]).generate_state(1)[0]
        torch.default_generator.manual_seed(int(own_seed))
        languages, adapter = key.languages(shape), shape.adapters.get(key.owner, 0)
        match key.kind:
            case "embedding":
                return Embedding(shape, vocabulary_size(key, shape, vocabulary_sizes), languages)
            case "encoder":
                return Encoder(shape, shape.encoder_layers, adapter)
            case "decoder":
                return Decoder(shape, vocabulary_size(key, shape, vocabulary_sizes), adapter)
            case "bridge":
                return AttentionBridge(shape) if shape.bridge.kind == "tab" else Encoder(shape, shape.bridge.layers)
