"""Named sets of defaults: sizes of model, and methods. What a config says always wins over them."""

from typing import Any, Final

Tree = dict[str, Any]

SIZES: dict[str, Tree] = {
    "tiny": {"width": 64, "feed_forward": 256, "heads": 4, "encoder_layers": 2, "decoder_layers": 2},
    "small": {"width": 128, "feed_forward": 512, "heads": 4, "encoder_layers": 2, "decoder_layers": 2},
    "base": {"width": 256, "feed_forward": 1024, "heads": 8, "encoder_layers": 6, "decoder_layers": 6},
    "big": {"width": 1024, "feed_forward": 4096, "heads": 16, "encoder_layers": 6, "decoder_layers": 6},
}
BRIDGE_LAYERS = {"tiny": 1, "small": 2, "base": 3, "big": 3}
FIXED_QUERIES = {"tiny": 12, "small": 24, "base": 50, "big": 50}
BIG_TRAINING: Tree = {"train": {"learning_rate": 0.0005}}  # a step moves a layer's output in proportion to its width

ORIGINAL_LAYERS: Tree = {"rotary": False, "qk_norm": False}  # those of a run or a model that records no others

_WITH_A_FIXED_BRIDGE: Tree = {
    "model": {"bridge": {"queries": "fixed"}},
    "tasks": {"denoise_size": 1.0, "stand_ins": 0.0},
    "vocab": {"words": 0},
    "loss": {"alignment": 0.5},
    "train": {"optimizer": "adamw", "embedding_rate": 1.0, "start_alike": False},
}


def with_defaults(given: Any, defaults: Any) -> Any:
    """`given`, with its missing keys filled in from `defaults` at every depth."""
    if given is None and isinstance(defaults, dict):
        return defaults
    if not (isinstance(given, dict) and isinstance(defaults, dict)):
        return given
    return defaults | {key: with_defaults(value, defaults.get(key)) for key, value in given.items()}


# How each method differs from the schema's defaults. Stored runs name their method, so none may ever change.
# The layers are the exception, since a run and a model record theirs.
METHODS: dict[str, Tree] = {
    "flexible": {"model": {"rotary": "auto", "qk_norm": True}},
    "fixed": _WITH_A_FIXED_BRIDGE,
    "published": with_defaults({"tasks": {"denoise_hub": False}, "loss": {"alignment": 0.0}}, _WITH_A_FIXED_BRIDGE),
    # The rate that trains a new model would erase what a pretrained one knows.
    "imported": {
        "tasks": {"denoise": "none", "stand_ins": 0.0},
        "train": {"optimizer": "adamw", "learning_rate": 5e-5, "embedding_rate": 1.0, "start_alike": False},
    },
}
UNRECORDED_METHOD: Final = "fixed"  # that of a run or a model which names none
