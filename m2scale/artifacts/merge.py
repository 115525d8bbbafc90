"""Joins models that share a base, and cuts a model down. Files are copied as they are, so no translation changes."""

import logging
from collections.abc import Collection, Mapping, Sequence

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.model_index import ModelIndex, Route, StoredPack
from m2scale.config.imported import Imported
from m2scale.data.word_list import words_in
from m2scale.errors import UserError, listing
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.keys import all_modules
from m2scale.storage.stored_file import StoredFile

log = logging.getLogger(__name__)


def merge_models(
    models: Sequence[ModelFolder],
    out: str,
    prefer: Mapping[str, ModelFolder],
    only: Collection[str] = (),
    new_bridge: ModelFolder | None = None,
    drop_word_lists: bool = False,
) -> ModelIndex:
    """Merge models into `out`. `prefer` says whose version of a language wins, and `only` limits the languages.

    `new_bridge` is a pack that retrained the bridge. Its bridge is taken, and so the old translations do change.
    With `drop_word_lists`, vocabularies lose their lists of words.
    """
    first = models[0]
    for model in models:
        if storage.absolute(out) == model.location:
            raise UserError(f"{out} is one of the inputs. Merge into a new folder.")
        if model is not new_bridge:
            _require_same_base(first, model)
    languages = sorted(only or {code for model in models for code in model.languages})
    owners = {code: _owner(code, models, prefer) for code in languages}

    def among_kept(pairs: set[Direction]) -> list[Direction]:
        return sorted(pair for pair in pairs if set(pair) <= set(languages))

    coverages = [model.index.coverage for model in models]
    coverage = Coverage(
        hubs=[code for code in first.index.coverage.hubs if code in languages],
        directions=among_kept({pair for each in coverages for pair in each.directions}),
        denoised=sorted({code for each in coverages for code in each.denoised} & set(languages)),
        synthetic=among_kept({pair for each in coverages for pair in each.synthetic}),
    )
    files: dict[str, tuple[ModelFolder, StoredFile]] = {}
    for code, model in owners.items():
        for name, file in _modules(model, code).items():
            if files.setdefault(name, (model, file))[1] != file:
                raise UserError(f"The chosen languages share {name}, but have different versions of it.")
    files |= {name: (new_bridge or first, file) for name, file in _shared_modules(new_bridge or first).items()}
    vocabularies = {code: (model, model.index.vocabularies[code]) for code, model in owners.items()}
    modules = {name: file for name, (_, file) in files.items()}
    packs = _fitting_packs(models, modules, languages)
    packed = [(model, file) for model, pack in packs.values() for file in (pack.vocabularies | pack.modules).values()]
    for model, file in (*files.values(), *vocabularies.values(), *packed):
        file.verify(model.location)  # damage shows before anything is written
    unlisted = {code for code in languages if drop_word_lists or _list_was_dropped(code, models)}
    for model, pack in packs.values():
        for file in pack.modules.values():
            _copy(model, file, out)
        for code, file in pack.vocabularies.items():
            pack.vocabularies[code] = model.copy_vocabulary(code, file, out, code in unlisted)
    adapters = {code: size for code, model in owners.items() if (size := model.model_config.adapters.get(code))}
    copied = {c: model.copy_vocabulary(c, file, out, c in unlisted) for c, (model, file) in vocabularies.items()}
    merged = {
        "shape": first.model_config.model_copy(
            update={"adapters": adapters, "imported": _merged_import(first, owners)}
        ),
        "coverage": coverage,
        "routes": _fitting_routes(models, modules, languages),
        "packs": {name: pack for name, (_, pack) in packs.items()},
        "vocabularies": copied,
        "modules": {name: _copy(*files[name], out) for name in sorted(files)},
    }
    index = first.index.model_copy(update=merged)
    index.publish(out)
    return index


def _merged_import(first: ModelFolder, owners: Mapping[str, ModelFolder]) -> Imported | None:
    """The first model's settings of its import, with each language's as its owner has them."""
    if not (imported := first.model_config.imported):
        return None
    tokens = {code: each for code, each in imported.languages.items() if code not in imported.added}
    tokens |= {code: own.languages[code] for code, model in owners.items() if (own := model.model_config.imported)}
    added = {code: rank for code, model in owners.items() if (rank := model.model_config.added.get(code))}
    return imported.model_copy(update={"languages": tokens, "added": added})


def _import_of(model: ModelFolder) -> object:
    """What tells one import from another, whatever languages were added to it."""
    config = model.model_config
    return config.imported and (config.imported.model_dump(exclude={"languages", "added"}), config.groups)


def _fitting_packs(
    models: Sequence[ModelFolder], modules: Mapping[str, StoredFile], languages: Collection[str]
) -> dict[str, tuple[ModelFolder, StoredPack]]:
    """Each pack, cut down to the languages whose modules are still those that it was trained against."""
    packs: dict[str, tuple[ModelFolder, StoredPack]] = {}
    for model in models:
        for name, pack in model.index.packs.items():
            if name not in model.pack_names():
                log.warning("The pack %s is left out, since its kind, %s, is not installed.", name, pack.settings.kind)
                continue
            wanted = [code for code in pack.vocabularies if code in languages]
            kept = [code for code in wanted if _is_unchanged(model, code, modules)]
            if lost := sorted(set(wanted) - set(kept)):
                log.warning("The pack %s loses %s: it was trained against other weights.", name, ", ".join(lost))
            if pack.settings.transcript not in (None, *kept):
                log.warning("The pack %s is left out, since it needs %s as it was.", name, pack.settings.transcript)
                continue
            served = [*kept, name] if kept and pack.settings.is_source else kept
            keys = map(str, all_modules(served, model.with_pack(name).model_config))
            files = {key: pack.modules[key] for key in keys if key in pack.modules}
            parts = {"vocabularies": {code: pack.vocabularies[code] for code in kept}, "modules": files}
            cut = pack.model_copy(update=parts | {"directions": [p for p in pack.directions if p.target in kept]})
            first = packs.setdefault(name, (model, cut))[1] if files else cut
            if (first.settings, first.modules) != (cut.settings, cut.modules):
                raise UserError(f"{packs[name][0].location} and {model.location} have different packs named {name}.")
    return packs


def _list_was_dropped(language: str, models: Sequence[ModelFolder]) -> bool:
    """Whether only some of the models have the word list. An older pack must not bring a dropped list back."""
    holders = [model for model in models if language in model.languages]
    return len({bool(words_in(model.vocabulary(language).model)) for model in holders}) > 1


def _fitting_routes(
    models: Sequence[ModelFolder], modules: Mapping[str, StoredFile], languages: Collection[str]
) -> dict[str, Route]:
    """The recorded routes that still hold: those whose source, hub and target are kept with the same weights."""
    routes, lost = dict[str, Route](), set[str]()
    for model in models:
        kept = {code for code in model.languages if code in languages and _is_unchanged(model, code, modules)}
        for name, route in model.index.routes.items():
            if {*Direction.parse(name), route.hub} <= kept:
                routes.setdefault(name, route)
            elif route.via and set(Direction.parse(name)) <= set(languages):
                lost.add(name)
    if lost := lost - set(routes):
        log.warning(
            "These directions went through a hub, and are now translated directly, because the hub is left out or "
            "their weights have changed: %s.",
            listing(sorted(lost)),
        )
    return dict(sorted(routes.items()))


def _is_unchanged(model: ModelFolder, language: str, modules: Mapping[str, StoredFile]) -> bool:
    """Whether `modules` has the model's own version of the language and of the shared modules."""
    return (_modules(model, language) | _shared_modules(model)).items() <= modules.items()


def _shared_modules(model: ModelFolder) -> dict[str, StoredFile]:
    """The modules that belong to no language, such as the bridge."""
    keys = all_modules(model.languages, model.model_config)
    return {str(key): model.module_file(key) for key in keys if not key.owner}


def _modules(model: ModelFolder, language: str) -> dict[str, StoredFile]:
    keys = [key for key in all_modules([language], model.model_config) if key.owner]
    sides = {pair.index(language) for pair in model.index.coverage.directions if language in pair}
    if language in model.model_config.added or len(sides) < 2:  # trained one way, it may lack the other side's modules
        keys = list(filter(model.has_module, keys))
    return {str(key): model.module_file(key) for key in keys}


def _imported_layers(model: ModelFolder) -> set[str]:
    files = model.index.modules.items()
    return {file.digest for name, file in files if name.startswith(("encoder.+", "decoder.+"))}


def _require_same_base(first: ModelFolder, other: ModelFolder) -> None:
    """Refuse models whose bridge or hubs differ. With no bridge, they must have one language in common."""
    shared = set(first.languages) & set(other.languages)
    hubs = shared & {*first.index.coverage.hubs}
    same_hubs = all(_modules(first, code) == _modules(other, code) for code in hubs)
    linked = _shared_modules(first) or any(_modules(first, code) == _modules(other, code) for code in shared)
    if _import_of(first) != _import_of(other):
        raise UserError(
            f"{first.location} and {other.location} do not come from one import, so they cannot be merged. "
            "Import the model once, with all the languages."
        )
    if first.model_config.imported:  # its languages need only the same layers
        same_hubs = linked = _imported_layers(first) == _imported_layers(other)
    if not (_shared_modules(first) == _shared_modules(other) and same_hubs and linked):
        raise UserError(
            f"{other.location} was trained against another bridge or hub than {first.location}, so their languages "
            "would not understand each other. Add its languages to that model with add-language."
        )


def _owner(language: str, models: Sequence[ModelFolder], prefer: Mapping[str, ModelFolder]) -> ModelFolder:
    if language in prefer:
        prefer[language].require_language(language)
        return prefer[language]
    holders = [model for model in models if language in model.languages]
    if not holders:
        raise UserError(f"None of the models has the language '{language}'.")
    for other in holders:
        if _modules(other, language) != _modules(holders[0], language):
            raise UserError(
                f"{holders[0].location} and {other.location} have different versions of {language}. "
                f"Say which wins with --prefer {language}=MODEL."
            )
    return holders[0]


def _copy(model: ModelFolder, file: StoredFile, out: str) -> StoredFile:
    file.copy_if_missing(model.location, out)
    return file
