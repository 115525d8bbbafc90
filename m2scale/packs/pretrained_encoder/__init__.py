"""Source languages that the model never saw, read through a frozen multilingual encoder such as XLM-R."""

from m2scale.config import Config, schema
from m2scale.model.specs import layer_parameters
from m2scale.packs.common.kinds import LazyModule, SourceKind, linear


class PretrainedKind(SourceKind):
    def check(self, config: Config) -> None:
        super().check(config)
        if not config.model.pack_settings.encoder:
            raise ValueError("a pack of kind pretrained needs an 'encoder', as in hf:NAME")


def _parameters(model: schema.Model) -> int:
    pack = model.pack_settings
    return linear(pack.features, model.width) + pack.layers * layer_parameters(model, 1) + 2 * model.width


_ENCODER = LazyModule("common.feature_encoder:FeatureEncoder", _parameters)
_TRANSLATOR = "pretrained_encoder.translator:PretrainedTranslator"
KINDS = {"pretrained": PretrainedKind(medium="text", encoder=_ENCODER, line_translator=_TRANSLATOR)}
