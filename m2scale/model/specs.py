"""Each kind of module: how large it is, and how to build it. Only building loads PyTorch, so a driver can plan."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from m2scale.config import schema
from m2scale.model.keys import ModuleKey

if TYPE_CHECKING:
    from torch import nn

TOKEN_TABLES = ("weight", "projection")  # a module's tensors with a row for each token


class ModuleSpec(Protocol):
    def parameters(self) -> int: ...

    def build(self) -> "nn.Module": ...


def table_size(key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> int:
    """The tokens in a module's vocabulary. Languages that share a table have one vocabulary, so any of them will do."""
    return next((vocabulary_sizes[code] for code in key.languages(model_config) if code in vocabulary_sizes), 0)


def spec_for(key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
    if key.pack:
        return model_config.pack_kind.spec(key, model_config, vocabulary_sizes)
    languages, adapter = key.languages(model_config), model_config.adapters.get(key.owner, 0)
    frozen_sizes = model_config.pack.base_tokens if model_config.pack else {}  # a pack's vocabulary may be larger
    tokens = table_size(key, model_config, frozen_sizes) or table_size(key, model_config, vocabulary_sizes)
    match key.kind:
        case "embedding":
            return EmbeddingSpec(model_config, tokens, languages)
        case "encoder":
            return EncoderSpec(model_config, model_config.encoder_layers, adapter)
        case "bridge" if model_config.bridge.kind == "sel":
            return EncoderSpec(model_config, model_config.bridge.layers, adapter=0)
        case "bridge":
            return AttentionBridgeSpec(model_config)
        case "decoder" if model_config.representor:
            return RepresentorSpec(model_config, tokens, languages)
        case "decoder":
            return CausalDecoderSpec(model_config, tokens, adapter)
        case "classifier":
            return ClassifierSpec(model_config.width, len(languages) or 2)
    raise LookupError(key)


def build_module(
    key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int], seed: int = 0, alike: bool = False
) -> "nn.Module":
    """A new module whose weights depend on the seed and its key alone, not on what else a worker builds.

    With `alike` they depend only on the key's kind, and so all languages start from the same layers.
    """
    import torch

    with torch.random.fork_rng(devices=[]):
        own_seed = np.random.SeedSequence(
            [seed, zlib.crc32((key.kind if alike else str(key)).encode())]
        ).generate_state(1)[0]
        torch.default_generator.manual_seed(int(own_seed))
        return spec_for(key, model_config, vocabulary_sizes).build()


@dataclass(frozen=True)
class EmbeddingSpec:
    model_config: schema.Model
    tokens: int
    languages: list[str]

    def parameters(self) -> int:
        tags = len(self.languages) if len(self.languages) > 1 else 0
        return (self.tokens + tags) * self.model_config.width

    def build(self) -> "nn.Module":
        from m2scale.model.embedding import Embedding

        return Embedding(self.model_config, self.tokens, self.languages)


@dataclass(frozen=True)
class EncoderSpec:
    model_config: schema.Model
    layers: int
    adapter: int

    def parameters(self) -> int:
        return self.layers * layer_parameters(self.model_config, attentions=1) + _adapter(
            self.model_config, self.adapter
        )

    def build(self) -> "nn.Module":
        from m2scale.model.encoder import Encoder

        return Encoder(self.model_config, self.layers, self.adapter)


@dataclass(frozen=True)
class AttentionBridgeSpec:
    model_config: schema.Model

    def parameters(self) -> int:
        bridge = self.model_config.bridge
        queries = (bridge.fixed_length or 1) if bridge.learned_queries else 0
        return bridge.layers * layer_parameters(self.model_config, attentions=1) + queries * self.model_config.width

    def build(self) -> "nn.Module":
        from m2scale.model.bridge import FixedBridge, TokenBridge

        return (
            FixedBridge(self.model_config) if self.model_config.bridge.fixed_length else TokenBridge(self.model_config)
        )


@dataclass(frozen=True)
class CausalDecoderSpec:
    model_config: schema.Model
    tokens: int
    adapter: int

    def parameters(self) -> int:
        model_config = self.model_config
        projection = 0 if model_config.tie_output else self.tokens * model_config.width
        return (
            model_config.decoder_layers * layer_parameters(model_config, attentions=2)
            + projection
            + _adapter(model_config, self.adapter)
        )

    def build(self) -> "nn.Module":
        from m2scale.model.causal_decoder import CausalDecoder

        return CausalDecoder(self.model_config, self.tokens, self.adapter)


@dataclass(frozen=True)
class RepresentorSpec:
    model_config: schema.Model
    tokens: int
    languages: list[str]

    def parameters(self) -> int:
        model_config = self.model_config
        crossings = (
            (len(self.languages) - 1)
            * model_config.decoder_layers
            * (layer_parameters(model_config, 2) - layer_parameters(model_config, 1))
        )
        return CausalDecoderSpec(model_config, self.tokens, 0).parameters() + crossings

    def build(self) -> "nn.Module":
        from m2scale.model.representor import Representor

        return Representor(self.model_config, self.tokens, self.languages)


@dataclass(frozen=True)
class ClassifierSpec:
    width: int
    classes: int

    def parameters(self) -> int:
        return (self.width + 1) * (self.width + self.classes)

    def build(self) -> "nn.Module":
        from m2scale.model.classifier import Classifier

        return Classifier(self.width, self.classes)


def layer_parameters(model_config: schema.Model, attentions: int) -> int:
    width = model_config.width
    return attentions * (4 * width * width + 6 * width) + (2 * width + 1) * model_config.feed_forward + 3 * width


def _adapter(model_config: schema.Model, inner_width: int) -> int:
    return inner_width * (2 * model_config.width + 1)
