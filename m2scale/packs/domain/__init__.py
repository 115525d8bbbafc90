"""Domain adaptation: a low-rank change (LoRA) to every frozen module, and new pieces in each vocabulary."""

from collections.abc import Mapping, Sequence
from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.data.prepared import Manifest
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import TOKEN_TABLES, ModuleSpec, table_size
from m2scale.pack_kind import PackKind

_CROSS_ATTENTION_WIDTHS = {"query": 1, "key_value": 2, "output": 1}  # in multiples of the model's width


class DomainKind(PackKind):
    def overlays(self, pack: Pack, module: str, languages: Sequence[str]) -> bool:
        return True

    def spec(self, key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
        pack, tokens = model_config.pack_settings, table_size(key, model_config, vocabulary_sizes)
        frozen_tokens = table_size(key, model_config, pack.base_tokens) or tokens
        shapes, new_tokens = _matrix_shapes(key, model_config, frozen_tokens), tokens - frozen_tokens
        new_rows = sum(new_tokens * width for name, (_, width) in shapes.items() if name in TOKEN_TABLES)
        size = pack.rank * sum(map(sum, shapes.values())) + new_rows
        return ModuleSpec("packs.domain.low_rank:LowRankChange", (shapes, pack.rank, new_tokens), size)

    def initial_weights(self, key: ModuleKey, module: Any, base: ModelFolder, manifest: Manifest) -> dict[str, Any]:
        """A new piece starts as the mean of the old pieces that spell it."""
        import torch

        if module.table is None or module.table.new_rows is None:
            return {}
        language = next(code for code in key.languages(base.model_config) if code in manifest.vocabularies)
        table, old = base.weights(key.base)[module.table_name], base.vocabulary(language)
        pieces = manifest.vocabulary(language).spellings[len(old) :]
        return {"table.new_rows": torch.stack([table[old.spelling_tokens(piece)].mean(0) for piece in pieces])}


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
    table = {"embedding": "weight", "decoder": None if model_config.tie_output else "projection"}.get(key.kind)
    return matrices | ({table: (tokens, width)} if table else {})


KINDS = {"domain": DomainKind(role="domain", settings=("rank", "pieces"))}
