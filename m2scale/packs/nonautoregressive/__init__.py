"""Non-autoregressive and semi-autoregressive decoders, which generate several tokens at once."""

from collections.abc import Mapping
from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config, schema
from m2scale.config.pack import Pack
from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import ModuleSpec
from m2scale.pack_kind import SearchCapabilities
from m2scale.packs.common.kinds import DecoderKind, LazyModule, linear

COPIES = 8  # how many copies of one source state a decoder can tell apart


class FertilityKind(DecoderKind):
    """With `copies: phrases`, its decoder holds phrase tables, and its memories keep their source tokens."""

    def check(self, config: Config) -> None:
        super().check(config)
        shares_a_decoder = any("decoder" in group.share for group in config.model.groups.values())
        if config.model.pack_settings.copies == "phrases" and (config.model.bridge.fixed_length or shares_a_decoder):
            raise ValueError("'copies: phrases' needs a state for each source token, and a decoder for each language")

    def spec(self, key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
        spec = super().spec(key, model_config, vocabulary_sizes)
        has_tables = model_config.pack_settings.copies == "phrases"
        return spec._replace(path="packs.nonautoregressive.phrases:PhraseDecoder") if has_tables else spec

    def initial_weights(self, key: ModuleKey, module: Any, base: ModelFolder, manifest: Manifest) -> dict[str, Any]:
        import torch

        from m2scale.packs.nonautoregressive.phrase_table import as_rows, tables_into

        tables = tables_into(key.owner, manifest) if module.settings.copies == "phrases" else {}
        stored = {f"phrases.from_{code}": torch.from_numpy(as_rows(table)) for code, table in tables.items()}
        return super().initial_weights(key, module, base, manifest) | stored

    def with_source(self, pack: Pack, memory: Any, language: str, text: Sentences) -> Any:
        from m2scale.packs.nonautoregressive.phrases import SourcedMemory  # it loads PyTorch

        if pack.copies != "phrases":
            return memory
        return SourcedMemory(memory.states, memory.layout, [(language, row) for row in text.rows()])


def _decoder(path: str, square_layers: int) -> LazyModule:
    """Besides its stack, it has the vectors that number the copies, some square linear layers and one scalar head."""
    return LazyModule(
        f"nonautoregressive.{path}",
        lambda m: COPIES * m.width + square_layers * linear(m.width, m.width) + linear(m.width, 1),
        stacks=1,
    )


def _kind(
    decoder: LazyModule, setting: str, search: SearchCapabilities, of: type[DecoderKind] = DecoderKind
) -> DecoderKind:
    return of(settings=("distil", "decoder_layers", setting), search=search, decoder=decoder, distilled=True)


_BLOCKS = LazyModule("nonautoregressive.blocks:SemiAutoregressiveDecoder", lambda m: m.pack_settings.block * m.width, 1)
_NO_BEAM = SearchCapabilities(default_beam=1, has_beam=False, stepwise=False)
KINDS = {
    "ctc": _kind(_decoder("ctc:CtcDecoder", 1), "stretch", _NO_BEAM),
    "masked": _kind(_decoder("masked:MaskPredictDecoder", 2), "passes", SearchCapabilities(1, stepwise=False)),
    "blocks": _kind(_BLOCKS, "block", SearchCapabilities(1)),
    "fertility": _kind(_decoder("fertility:FertilityDecoder", 3), "copies", _NO_BEAM, FertilityKind),
}
