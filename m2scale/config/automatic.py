"""The settings that m2scale chooses when a config leaves them out. m2scale/parallel/sizing.py has the rules."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from m2scale.config.loading import checked
from m2scale.config.presets import METHODS, Tree, with_defaults
from m2scale.config.schema import Automatic, Config, Model, flatten

MODEL_KEYS = (
    *("model.preset", "model.width", "model.feed_forward", "model.heads"),
    *("model.encoder_layers", "model.decoder_layers", "model.bridge.layers", "model.bridge.queries"),
    *("model.tie_output", "model.dropout"),
)
KEYS = (
    *("data.hold_out", "vocab.size", "tasks.temperature"),
    *MODEL_KEYS,
    *("train.steps", "train.batch_tokens", "train.batches_per_step"),
    *("train.learning_rate", "train.warmup_steps", "train.schedule", "train.checkpoint_every", "train.patience"),
)


def left_out_keys(given: Tree, config: Config) -> frozenset[str]:
    """The keys that are m2scale's to choose, in the config that was made from the settings `given`."""
    if config.method == "published":
        return frozenset()
    stated = flatten(given).keys() | flatten(METHODS[config.method]).keys() - {"model.bridge.queries"}
    if flatten(given).get("data.valid") == []:  # it asks for no validation
        stated.add("data.hold_out")
    has_own_model = config.train.init_from or stated & {"model.preset", "model.width"}
    return frozenset(KEYS) - stated - set(MODEL_KEYS if has_own_model else ())


def with_pending(config: Config, left_out: frozenset[str]) -> Config:
    """The config, with all of these keys still to be chosen."""
    return config.with_automatic(Automatic(left_out, pending=left_out))


def with_choices(config: Config, choices: Mapping[str, Any]) -> Config:
    """The config, with the values of those of the dotted keys that are still to be chosen."""
    automatic = config.automatic
    choices = {key: value for key, value in choices.items() if key in automatic.pending}
    sections = nest(choices)
    updated = {name: getattr(config, name).model_copy(update=values) for name, values in sections.items()}
    if "model" in sections:  # the sizes that are not named follow from the preset
        kept = without({"model": config.model.model_dump()}, automatic.pending)
        model = with_defaults(with_defaults(sections, kept), METHODS[config.method])["model"]
        updated["model"] = checked(Model, model, "The config's 'model' does not fit the size chosen for its data")
    automatic = replace(automatic, pending=automatic.pending - set(choices), chosen=automatic.chosen | set(choices))
    return config.model_copy(update=updated).with_automatic(automatic)


def chosen_settings(config: Config) -> dict[str, Any]:
    """The values that have been chosen for this config, by dotted key."""
    flat = config.flat()
    return {key: flat[key] for key in KEYS if key in config.automatic.chosen}


def as_overrides(settings: Mapping[str, Any]) -> str:
    """The settings as they would be written on a command line."""
    return " ".join(f"{key}={json.dumps(value)}" for key, value in settings.items()).replace('"', "")


def stated_settings(config: Config) -> Tree:
    """The config as a tree from which loading finds the same keys left out."""
    left_out = config.automatic.left_out
    holds_out = "data.hold_out" in left_out and not config.data.valid
    return without(config.model_dump(mode="json", by_alias=True), {*left_out, *(["data.valid"] if holds_out else [])})


def nest(flat: Mapping[str, Any]) -> Tree:
    """The settings as a tree, from their dotted keys."""
    tree: Tree = {}
    for key, value in flat.items():
        *path, name = key.split(".")
        reduce(lambda node, part: node.setdefault(part, {}), path, tree)[name] = value
    return tree


def without(tree: Tree, keys: Collection[str], prefix: str = "") -> Tree:
    """A copy of the tree that lacks these dotted keys."""
    return {
        name: without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in tree.items()
        if prefix + name not in keys
    }
