"""Source languages that the model never saw, read through a frozen multilingual encoder such as XLM-R."""

from typing import Any

from m2scale.model.specs import layer_parameters
from m2scale.packs.common.kinds import LazyModule, SourceKind, linear


class PretrainedKind(SourceKind):
    def check(self, config: Any) -> None:
        super().check(config)
        if not config.model.pack.encoder:
            raise ValueError("a pack of kind pretrained needs an 'encoder', as in hf:NAME")

    def translator(self, model: Any, source: str, options: Any) -> Any:
        from m2scale.packs.pretrained_encoder.translator import PretrainedTranslator

        return PretrainedTranslator(model, source, options)


def _parameters(model: Any) -> int:
    return linear(model.pack.features, model.width) + model.pack.layers * layer_parameters(model, 1) + 2 * model.width


KINDS = {
    "pretrained": PretrainedKind(
        medium="text", encoder=LazyModule("common.feature_encoder:FeatureEncoder", _parameters)
    )
}
