"""Domain adaptation: a low-rank change (LoRA) to every frozen module, and new pieces in each vocabulary."""

from collections.abc import Mapping, Sequence
from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.data.prepared import Manifest
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import ModuleSpec, low_rank_spec, table_size
from m2scale.pack_kind import PackKind


class DomainKind(PackKind):
    def overlays(self, pack: Pack, module: str, languages: Sequence[str]) -> bool:
        return True

    def spec(self, key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
        pack, tokens = model_config.pack_settings, table_size(key, model_config, vocabulary_sizes)
        frozen_tokens = table_size(key, model_config, pack.base_tokens) or tokens
        return low_rank_spec(key, model_config, pack.rank, frozen_tokens, tokens - frozen_tokens)

    def initial_weights(self, key: ModuleKey, module: Any, base: ModelFolder, manifest: Manifest) -> dict[str, Any]:
        """A new piece starts as the mean of the old pieces that spell it."""
        import torch

        if module.table is None or module.table.new_rows is None:
            return {}
        language = next(code for code in key.languages(base.model_config) if code in manifest.vocabularies)
        table, old = base.weights(key.base)[module.table_name], base.vocabulary(language)
        pieces = manifest.vocabulary(language).spellings[len(old) :]
        return {"table.new_rows": torch.stack([table[old.spelling_tokens(piece)].mean(0) for piece in pieces])}


KINDS = {"domain": DomainKind(role="domain", settings=("rank", "pieces"), fits_imports=True)}
