"""Each kind of module: how large it is, and how to build it. Only building loads PyTorch, so a driver can plan."""

import zlib
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from m2scale.config import schema
from m2scale.model.keys import ModuleKey, changed_stack

if TYPE_CHECKING:
    from torch import nn

TOKEN_TABLES = ("weight", "projection")  # a module's tensors with a row for each token
_CROSS_ATTENTION_WIDTHS = {"query": 1, "key_value": 2, "output": 1}  # in multiples of the model's width


class ModuleSpec(NamedTuple):
    """A module's class is named and not imported, so that its size is known without PyTorch."""

    path: str  # file:Class, under m2scale
    arguments: tuple[object, ...]  # of its constructor
    parameters: int

    def build(self) -> "nn.Module":
        return resolve_name(f"m2scale.{self.path}")(*self.arguments)


def table_size(key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> int:
    """The tokens in a module's vocabulary. Languages that share a table have one vocabulary, so any of them will do."""
    return next((vocabulary_sizes[code] for code in key.languages(model_config) if code in vocabulary_sizes), 0)


def spec_for(key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
    """The class and size of the module with this key."""
    if key.pack:
        return model_config.pack_kind.spec(key, model_config, vocabulary_sizes)
    if changed_stack(key, model_config):
        return low_rank_spec(key, model_config, model_config.added[key.owner])
    languages, adapter = key.languages(model_config), model_config.adapters.get(key.owner, 0)
    frozen_sizes = model_config.pack.base_tokens if model_config.pack else {}  # a pack's vocabulary may be larger
    tokens = table_size(key, model_config, frozen_sizes) or table_size(key, model_config, vocabulary_sizes)
    width, bridge, layer = model_config.width, model_config.bridge, layer_parameters(model_config, attentions=1)
    match key.kind:
        case "embedding" if imported := model_config.imported:
            stack_rows = imported.max_positions * (imported.positions == "learned") + 2 * imported.embedding_norm
            size = (tokens + 2 * stack_rows) * width + tokens * imported.output_bias
            return ModuleSpec("model.embedding:Embedding", (model_config, tokens, languages), size)
        case "embedding":
            rows = tokens + (len(languages) if len(languages) > 1 else 0)
            return ModuleSpec("model.embedding:Embedding", (model_config, tokens, languages), rows * width)
        case "encoder":
            size = model_config.encoder_layers * layer + _adapter_parameters(width, adapter) + _final_norm(model_config)
            return ModuleSpec("model.encoder:Encoder", (model_config, model_config.encoder_layers, adapter), size)
        case "bridge" if bridge.kind == "sel":
            return ModuleSpec("model.encoder:Encoder", (model_config, bridge.layers), bridge.layers * layer)
        case "bridge":
            path = "model.bridge:FixedBridge" if bridge.fixed_length else "model.bridge:TokenBridge"
            queries = (bridge.fixed_length or 1) if bridge.learned_queries else 0
            return ModuleSpec(path, (model_config,), bridge.layers * layer + queries * width)
        case "decoder" if model_config.representor:
            more_attentions = (len(languages) - 1) * model_config.decoder_layers
            size = decoder_parameters(model_config, tokens, 0) + more_attentions * _attention_parameters(width)
            return ModuleSpec("model.representor:Representor", (model_config, tokens, languages), size)
        case "decoder":
            size = decoder_parameters(model_config, tokens, adapter)
            return ModuleSpec("model.causal_decoder:CausalDecoder", (model_config, tokens, adapter), size)
        case "classifier":
            classes = len(languages) or 2
            return ModuleSpec("model.classifier:Classifier", (width, classes), (width + 1) * (width + classes))
    raise LookupError(key)


def build_module(
    key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int], seed: int = 0, alike: bool = False
) -> "nn.Module":
    """A new module whose weights depend on the seed and its key alone, not on what else a worker builds.

    With `alike` they depend only on the key's kind, and so all languages start from the same layers.
    """
    import torch

    entropy = seed, zlib.crc32((key.kind if alike else str(key)).encode())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        return spec_for(key, model_config, vocabulary_sizes).build()


def low_rank_spec(key: ModuleKey, model_config: schema.Model, rank: int, tokens: int = 0, new: int = 0) -> ModuleSpec:
    """A low-rank change to each matrix of a frozen module. A table of so many `tokens` also gets `new` rows."""
    shapes = _matrix_shapes(key, model_config, tokens)
    new_rows = sum(new * width for name, (_, width) in shapes.items() if name in TOKEN_TABLES)
    size = rank * sum(map(sum, shapes.values())) + new_rows
    return ModuleSpec("model.low_rank:LowRankChange", (shapes, rank, new), size)


def _matrix_shapes(key: ModuleKey, model_config: schema.Model, tokens: int) -> dict[str, tuple[int, int]]:
    """The shape of each matrix of a frozen module, by name."""
    width, inner, bridge = model_config.width, model_config.feed_forward, model_config.bridge
    self_attention = {"self_attention.query_key_value": (3 * width, width), "self_attention.output": (width, width)}
    cross_attention = {f"cross_attention.{name}": (n * width, width) for name, n in _CROSS_ATTENTION_WIDTHS.items()}
    layers, layer = {
        "embedding": (0, {}),
        "encoder": (model_config.encoder_layers, self_attention),
        "bridge": (bridge.layers, self_attention if bridge.kind == "sel" else cross_attention),
        "decoder": (model_config.decoder_layers, self_attention | cross_attention),
    }[key.kind]
    layer = layer | {"feed_forward.expand": (inner, width), "feed_forward.output": (width, inner)}
    matrices = {f"layers.{n}.{name}.weight": size for n in range(layers) for name, size in layer.items()}
    is_tied = model_config.tie_output or key.owner in model_config.added
    table = {"embedding": "weight", "decoder": None if is_tied else "projection"}.get(key.kind)
    return matrices | ({table: (tokens, width)} if table else {})


def decoder_parameters(model_config: schema.Model, tokens: int, adapter: int) -> int:
    layers = model_config.decoder_layers * layer_parameters(model_config, attentions=2)
    projection = 0 if model_config.tie_output else tokens * model_config.width
    return layers + projection + _adapter_parameters(model_config.width, adapter) + _final_norm(model_config)


def layer_parameters(model_config: schema.Model, attentions: int) -> int:
    width = model_config.width
    return attentions * _attention_parameters(width) + (2 * width + 1) * model_config.feed_forward + 3 * width


def _final_norm(model_config: schema.Model) -> int:
    return 2 * model_config.width * model_config.pre_norm


def _attention_parameters(width: int) -> int:
    return 4 * width * width + 6 * width


def _adapter_parameters(width: int, inner_width: int) -> int:
    return inner_width * (2 * width + 1)
