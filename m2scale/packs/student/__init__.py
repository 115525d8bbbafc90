"""A fast decoder: few layers and one language's own small vocabulary, on the frozen encoders.

It starts as some of the ordinary decoder's layers, and learns the model's own translations (Kim and Rush 2016).
"""

from collections.abc import Mapping
from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config, schema
from m2scale.config.imported import LanguageTokens
from m2scale.data.prepared import Manifest
from m2scale.data.vocabulary import START
from m2scale.model.keys import ModuleKey, key_of
from m2scale.model.specs import ModuleSpec, spec_for
from m2scale.packs.common.kinds import DecoderKind

_NO_CODES = LanguageTokens(before_source=[], after_source=[], before_target=[START], is_source=False)


class StudentKind(DecoderKind):
    def check(self, config: Config) -> None:
        super().check(config)
        pack, model = config.model.pack_settings, config.model
        if not pack.target:
            raise ValueError("a pack of kind student needs the language that it writes, as in model.pack.target: de")
        if model.representor or config.tasks.online != "none":
            raise ValueError("a pack of kind student takes neither a representor nor tasks.online")

    def spec(self, key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
        """An ordinary embedding or decoder, of a model that has only this language and fewer layers."""
        (target,) = key.languages(model_config)
        layers = min(model_config.pack_settings.layers, model_config.decoder_layers)
        alone: dict[str, Any] = {"pack": None, "groups": {}, "adapters": {}, "decoder_layers": layers}
        if imported := model_config.imported:
            alone["imported"] = imported.model_copy(update={"languages": {target: _NO_CODES}, "added": {}})
        return spec_for(ModuleKey(key.kind, target), model_config.model_copy(update=alone), vocabulary_sizes)

    def initial_weights(self, key: ModuleKey, module: Any, base: ModelFolder, manifest: Manifest) -> dict[str, Any]:
        """Its layers are spread evenly over the ordinary decoder's, from the first to the last."""
        from m2scale.inference.loaded import load_module  # these load PyTorch
        from m2scale.model.new_pieces import with_new_pieces
        from m2scale.packs.common.decoder import copied_layers

        (target,), config = manifest.coverage.hubs, base.model_config
        start = config.imported.languages[target].before_target[-1] if config.imported else START
        ordinary = load_module(base, key_of(key.kind, target, config)).state_dict()
        if "projection" in ordinary and target in config.added:  # its output is tied, whatever the import's is
            ordinary["projection"] = base.weights(key_of("embedding", target, config))["weight"]
        return copied_layers(
            with_new_pieces(ordinary, base.vocabulary(target), manifest.vocabulary(target), start), module
        )


KINDS = {
    "student": StudentKind(settings=("target", "layers"), defaults=(("layers", 2),), exportable=True, fits_imports=True)
}
