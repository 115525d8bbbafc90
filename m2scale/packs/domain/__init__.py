"""Domain adaptation: a low-rank change (LoRA) to every frozen module, and new pieces in each vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import TOKEN_TABLES, table_size
from m2scale.pack_kind import PackKind

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class LowRankSpec:
    matrices: dict[str, tuple[int, int]]  # the frozen module's, by name
    rank: int
    new_tokens: int

    def parameters(self) -> int:
        new_rows = sum(self.new_tokens * width for name, (_, width) in self.matrices.items() if name in TOKEN_TABLES)
        return self.rank * sum(map(sum, self.matrices.values())) + new_rows

    def build(self) -> "nn.Module":
        from m2scale.packs.domain.low_rank import LowRankChange

        return LowRankChange(self.matrices, self.rank, self.new_tokens)


class DomainKind(PackKind):
    def overlays(self, pack: Pack, module: str, languages: Sequence[str]) -> bool:
        return True

    def spec(self, key: ModuleKey, model_config: Any, vocabulary_sizes: Mapping[str, int]) -> LowRankSpec:
        tokens = table_size(key, model_config, vocabulary_sizes)
        frozen = table_size(key, model_config, model_config.pack.base_tokens) or tokens
        return LowRankSpec(_matrices(key, model_config, frozen), model_config.pack.rank, tokens - frozen)

    def initial_weights(self, key: ModuleKey, module: Any, base: Any, manifest: Any) -> dict[str, Any]:
        """A new piece starts as the mean of the old pieces that spell it."""
        import torch

        if module.table is None or module.table.new_rows is None:
            return {}
        language = next(code for code in key.languages(base.model_config) if code in manifest.vocabularies)
        table, old = base.weights(key.base)[module.table_name], base.vocabulary(language)
        pieces = manifest.vocabulary(language).spellings[len(old) :]
        return {"table.new_rows": torch.stack([table[old.spelling_tokens(piece)].mean(0) for piece in pieces])}


def _matrices(key: ModuleKey, model_config: schema.Model, tokens: int) -> dict[str, tuple[int, int]]:
    """The shape of each matrix of a frozen module, by name."""
    width, inner = model_config.width, model_config.feed_forward
    own = {"self_attention.query_key_value": (3 * width, width), "self_attention.output": (width, width)}
    other = {
        f"cross_attention.{name}": (n * width, width) for name, n in (("query", 1), ("key_value", 2), ("output", 1))
    }
    layers, layer = {
        "embedding": (0, {}),
        "encoder": (model_config.encoder_layers, own),
        "bridge": (model_config.bridge.layers, own if model_config.bridge.kind == "sel" else other),
        "decoder": (model_config.decoder_layers, own | other),
    }[key.kind]
    layer = layer | {"feed_forward.expand": (inner, width), "feed_forward.output": (width, inner)}
    matrices = {f"layers.{n}.{name}.weight": size for n in range(layers) for name, size in layer.items()}
    table = {"embedding": "weight", "decoder": None if model_config.tie_output else "projection"}.get(key.kind)
    return matrices | ({table: (tokens, width)} if table else {})


KINDS = {"domain": DomainKind(role="domain", settings=("rank", "pieces"))}
