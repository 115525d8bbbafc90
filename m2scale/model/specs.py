"""Each kind of module: how large it is, and how to build it. Only building loads PyTorch, so a driver can plan."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from m2scale.config import schema
from m2scale.model.decoders.spec import DecoderPackSpec
from m2scale.model.keys import ModuleKey
from m2scale.model.readers.spec import ReaderSpec
from m2scale.model.sources.spec import SourceSpec

if TYPE_CHECKING:
    from torch import nn

TOKEN_TABLES = ("weight", "projection")  # a module's tensors with a row for each token


class ModuleSpec(Protocol):
    def parameters(self) -> int: ...

    def build(self) -> "nn.Module": ...


def spec_for(key: ModuleKey, shape: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
    languages, adapter = key.languages(shape), shape.adapters.get(key.owner, 0)
    # Languages that share an embedding have one vocabulary, so any of them will do.
    tokens = next((vocabulary_sizes[code] for code in languages if code in vocabulary_sizes), 0)
    if shape.pack:
        frozen = next((shape.pack.base_tokens[code] for code in languages if code in shape.pack.base_tokens), tokens)
        if key.pack and not key.is_change:
            return (ReaderSpec if key.kind == "reader" else SourceSpec)(shape, _layer(shape, attentions=1))
        if key.pack and shape.pack.has_decoders:
            return DecoderPackSpec(shape, CausalDecoderSpec(shape, 0, adapter).parameters(), adapter)
        if key.pack:
            return _low_rank_spec(key, shape, shape.pack.rank, frozen, tokens - frozen)
        tokens = frozen
    match key.kind:
        case "embedding":
            return EmbeddingSpec(shape, tokens, languages)
        case "encoder":
            return EncoderSpec(shape, shape.encoder_layers, adapter)
        case "bridge" if shape.bridge.kind == "sel":
            return EncoderSpec(shape, shape.bridge.layers, adapter=0)
        case "bridge":
            return AttentionBridgeSpec(shape)
        case "decoder" if shape.representor:
            return RepresentorSpec(shape, tokens, languages)
        case "decoder":
            return CausalDecoderSpec(shape, tokens, adapter)
        case "classifier":
            return ClassifierSpec(shape.width, len(languages) or 2)
    raise LookupError(key)


def build_module(
    key: ModuleKey, shape: schema.Model, vocabulary_sizes: Mapping[str, int], seed: int = 0, alike: bool = False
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
        return spec_for(key, shape, vocabulary_sizes).build()


@dataclass(frozen=True)
class EmbeddingSpec:
    shape: schema.Model
    tokens: int
    languages: list[str]

    def parameters(self) -> int:
        tags = len(self.languages) if len(self.languages) > 1 else 0
        return (self.tokens + tags) * self.shape.width

    def build(self) -> "nn.Module":
        from m2scale.model.embedding import Embedding

        return Embedding(self.shape, self.tokens, self.languages)


@dataclass(frozen=True)
class EncoderSpec:
    shape: schema.Model
    layers: int
    adapter: int

    def parameters(self) -> int:
        return self.layers * _layer(self.shape, attentions=1) + _adapter(self.shape, self.adapter)

    def build(self) -> "nn.Module":
        from m2scale.model.encoder import Encoder

        return Encoder(self.shape, self.layers, self.adapter)


@dataclass(frozen=True)
class AttentionBridgeSpec:
    shape: schema.Model

    def parameters(self) -> int:
        bridge = self.shape.bridge
        queries = (bridge.fixed_length or 1) if bridge.learned_queries else 0
        return bridge.layers * _layer(self.shape, attentions=1) + queries * self.shape.width

    def build(self) -> "nn.Module":
        from m2scale.model.bridge import FixedBridge, TokenBridge

        return FixedBridge(self.shape) if self.shape.bridge.fixed_length else TokenBridge(self.shape)


@dataclass(frozen=True)
class CausalDecoderSpec:
    shape: schema.Model
    tokens: int
    adapter: int

    def parameters(self) -> int:
        shape = self.shape
        projection = 0 if shape.tie_output else self.tokens * shape.width
        return shape.decoder_layers * _layer(shape, attentions=2) + projection + _adapter(shape, self.adapter)

    def build(self) -> "nn.Module":
        from m2scale.model.decoders.causal import CausalDecoder

        return CausalDecoder(self.shape, self.tokens, self.adapter)


@dataclass(frozen=True)
class RepresentorSpec:
    shape: schema.Model
    tokens: int
    languages: list[str]

    def parameters(self) -> int:
        shape = self.shape
        crossings = (len(self.languages) - 1) * shape.decoder_layers * (_layer(shape, 2) - _layer(shape, 1))
        return CausalDecoderSpec(shape, self.tokens, 0).parameters() + crossings

    def build(self) -> "nn.Module":
        from m2scale.model.representor import Representor

        return Representor(self.shape, self.tokens, self.languages)


@dataclass(frozen=True)
class ClassifierSpec:
    width: int
    classes: int

    def parameters(self) -> int:
        return (self.width + 1) * (self.width + self.classes)

    def build(self) -> "nn.Module":
        from m2scale.model.classifier import Classifier

        return Classifier(self.width, self.classes)


@dataclass(frozen=True)
class LowRankSpec:
    matrices: dict[str, tuple[int, int]]  # the frozen module's, by name
    rank: int
    new_tokens: int

    def parameters(self) -> int:
        new_rows = sum(self.new_tokens * width for name, (_, width) in self.matrices.items() if name in TOKEN_TABLES)
        return self.rank * sum(map(sum, self.matrices.values())) + new_rows

    def build(self) -> "nn.Module":
        from m2scale.model.low_rank import LowRankChange

        return LowRankChange(self.matrices, self.rank, self.new_tokens)


def _low_rank_spec(key: ModuleKey, shape: schema.Model, rank: int, tokens: int, new_tokens: int) -> LowRankSpec:
    width, inner = shape.width, shape.feed_forward
    own = {"self_attention.query_key_value": (3 * width, width), "self_attention.output": (width, width)}
    other = {
        f"cross_attention.{name}": (n * width, width) for name, n in (("query", 1), ("key_value", 2), ("output", 1))
    }
    layers, layer = {
        "embedding": (0, {}),
        "encoder": (shape.encoder_layers, own),
        "bridge": (shape.bridge.layers, own if shape.bridge.kind == "sel" else other),
        "decoder": (shape.decoder_layers, own | other),
    }[key.kind]
    layer = layer | {"feed_forward.expand": (inner, width), "feed_forward.output": (width, inner)}
    matrices = {f"layers.{n}.{name}.weight": size for n in range(layers) for name, size in layer.items()}
    table = {"embedding": "weight", "decoder": None if shape.tie_output else "projection"}.get(key.kind)
    return LowRankSpec(matrices | ({table: (tokens, width)} if table else {}), rank, new_tokens)


def _layer(shape: schema.Model, attentions: int) -> int:
    width = shape.width
    return attentions * (4 * width * width + 6 * width) + (2 * width + 1) * shape.feed_forward + 3 * width


def _adapter(shape: schema.Model, inner_width: int) -> int:
    return inner_width * (2 * shape.width + 1)
