"""The config of a run. One that resumes, or trains on from a model, takes its defaults from what is stored."""

import re
from collections.abc import Sequence
from dataclasses import replace

from m2scale import storage
from m2scale.artifacts.checkpoint import Checkpoint, Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config, load_config
from m2scale.config.automatic import left_out_keys, with_choices, with_pending
from m2scale.config.loading import given_settings
from m2scale.config.pack import Pack
from m2scale.config.presets import ORIGINAL_LAYERS, Tree, with_defaults
from m2scale.config.schema import Automatic, flatten
from m2scale.errors import UserError
from m2scale.languages.coverage import Coverage
from m2scale.media.features import FeatureKind

HELD_OUT_ROWS = 500  # of each pair

# The settings that a language may bring, if the starting model lacks it.
_OF_A_LANGUAGE = re.compile(r"(?:adapters|imported\.languages|imported\.added)\.([^.]+)")


def load_run_config(location: str, overrides: Sequence[str] = (), adds_languages: bool = False) -> Config:
    config = _with_stored_defaults(location, overrides, adds_languages)
    return with_left_out(config, left_out_keys(given_settings(location, overrides), config))


def with_left_out(config: Config, keys: frozenset[str]) -> Config:
    """The config, with these keys as its run has had them so far. For a new run, they wait for the prepared data."""
    config = with_pending(config, keys)
    if checkpoint := _first_training(config.run_dir):
        own = {"data.hold_out": 0} | checkpoint.settings
        return with_choices(config, own).with_automatic(Automatic(keys))
    if config.data.valid or config.model.context_offsets:  # scattered rows would have no context
        return config
    return with_choices(config, {"data.hold_out": HELD_OUT_ROWS})


def _with_stored_defaults(location: str, overrides: Sequence[str], adds_languages: bool) -> Config:
    config = load_config(location, overrides)
    resumed = _defaults_of_run(config.run_dir)
    if not config.train.init_from:
        if config.model.pack:
            raise UserError(f"model.pack is trained against a frozen model. Run: m2scale extend MODEL {location}")
        return load_config(location, overrides, defaults=resumed) if resumed else config
    base = starting_model(config)
    if f"{base.location}/".startswith(f"{config.run_dir}/"):
        raise UserError(f"The starting model is inside run_dir, where it would be overwritten: {base.location}.")
    inherited = {"method": base.index.method, "model": base.model_config.model_dump(include=set(ORIGINAL_LAYERS))}
    defaults = resumed or inherited
    if base.model_config.imported and (adds_languages or config.model.pack_target):
        defaults = with_defaults(defaults, _for_new_modules(base))
    config = load_config(location, overrides, base.model_config, defaults)
    ignored = {"preset", "dropout", "pack"}
    theirs, ours = (flatten(each.model_dump(exclude=ignored)) for each in (base.model_config, config.model))
    keys = [key for key in theirs | ours if not (own := _OF_A_LANGUAGE.match(key)) or own[1] in base.languages]
    if differing := [f"model.{key} is {theirs.get(key)} there" for key in keys if ours.get(key) != theirs.get(key)]:
        raise UserError(f"The config does not fit the starting model: {', '.join(differing)}. Leave 'model' out.")
    for relative in config.addition.related.values():
        base.require_language(relative)
    return _with_pack_sizes(base, config) if config.model.pack else config


def _for_new_modules(base: ModelFolder) -> Tree:
    """With the imported weights frozen, nothing can be forgotten, so new modules learn as fast as a new model's."""
    rate = min(0.004, 0.5 / base.model_config.width)
    return {"tasks": {"directions": "all"}, "train": {"optimizer": "muon", "learning_rate": rate, "embedding_rate": 3}}


def load_addition_config(model: str, location: str, overrides: Sequence[str] = ()) -> Config:
    return load_run_config(location, [*overrides, f"train.init_from={model}"], adds_languages=True)


def load_extension_config(model: str, location: str, overrides: Sequence[str] = ()) -> Config:
    config = load_run_config(location, [*overrides, f"train.init_from={model}"])
    if not config.model.pack:
        raise UserError(f"{location} names nothing to add. Give it a pack, as in model: {{pack: {{name: legal}}}}.")
    return config


def _with_pack_sizes(base: ModelFolder, config: Config) -> Config:
    pack = config.model.pack
    assert pack is not None
    if pack.name in (*base.domains, *base.index.packs, *(base.languages if pack.is_source or pack.target else ())):
        raise UserError(f"The model already has a pack, tag or language {pack.name}. Choose another model.pack.name.")
    if pack.transcript:
        base.require_language(pack.transcript)
    if pack.target:
        base.require_target(pack.target)
    sizes = {code: len(base.vocabulary(code)) for code in base.languages}
    if pack.encoder:
        pack = pack.model_copy(update={"encoder_revision": _encoder_revision(pack, config.run_dir)})
    features = FeatureKind.of(pack).width() if pack.feature_column else 0
    pack = pack.model_copy(update={"base_tokens": sizes, "features": features})
    return config.model_copy(update={"model": config.model.model_copy(update={"pack": pack})})


def _encoder_revision(pack: Pack, run_dir: str) -> str:
    """The pretrained encoder's revision. A resumed run keeps the one that it began with."""
    settings = checkpoint.settings if (checkpoint := Checkpoints(run_dir).newest()) else {}
    begun = settings.get("model.pack.encoder_revision") if settings.get("model.pack.encoder") == pack.encoder else None
    return replace(FeatureKind.of(pack), revision=pack.encoder_revision or begun).snapshot().revision()


def starting_model(config: Config) -> ModelFolder:
    assert config.train.init_from is not None
    return ModelFolder(config.train.init_from, config.tracking.uri)


def trains_a_vocabulary(config: Config, coverage: Coverage) -> bool:
    """Whether some language of the run has no vocabulary in a starting model."""
    if config.model.pack:
        return bool(config.model.pack_target)
    return not config.train.init_from or not set(coverage.languages) <= set(starting_model(config).languages)


def _defaults_of_run(run_dir: str) -> Tree | None:
    """The method and the kind of layers that the run began with, if it has a checkpoint."""
    if not (checkpoint := _first_training(run_dir)):
        return None
    layers = {key: checkpoint.settings[f"model.{key}"] for key in ORIGINAL_LAYERS}
    return {"method": checkpoint.settings["method"], "model": layers}


def _first_training(run_dir: str) -> Checkpoint | None:
    """The newest checkpoint of the run, or of its first round of back-translation."""
    folders = run_dir, storage.join(run_dir, "round-0"), storage.join(run_dir, "round-1")
    return next(filter(None, (Checkpoints(folder).newest() for folder in folders)), None)
