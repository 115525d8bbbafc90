"""Combines newly trained modules with the rest of the model that the run started from."""

from collections.abc import Iterable

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.model_index import ModelIndex, StoredPack
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import ModuleKey


def with_pack(trained: ModelIndex, base: ModelFolder, folder: str) -> ModelIndex:
    """The base's index, plus the trained modules as a pack. The base's files are copied to `folder`."""
    assert trained.shape.pack is not None
    pack = StoredPack(
        settings=trained.shape.pack,
        max_tokens=trained.max_tokens,
        stand_ins=trained.stand_ins,
        vocabularies=trained.vocabularies,
        modules=trained.modules,
        directions=trained.coverage.directions if trained.shape.pack.is_source else [],
    )
    packs = base.index.packs | {pack.settings.name: pack}
    index = base.index.model_copy(update={"packs": packs, "step": trained.step, "average": trained.average})
    return _copy_missing_files(index, base, folder)


def with_other_languages(trained: ModelIndex, base: ModelFolder, folder: str) -> ModelIndex:
    """The trained index, plus the base's other languages. Its packs fit only its old weights, and are dropped."""
    ours, theirs = trained.coverage, base.index.coverage
    coverage = Coverage(
        hubs=theirs.hubs if set(base.languages) - set(trained.vocabularies) else ours.hubs,
        directions=sorted({*ours.directions, *theirs.directions}),
        denoised=sorted({*ours.denoised, *theirs.denoised}),
        synthetic=sorted({*ours.synthetic, *theirs.synthetic}),
    )
    files = {name: getattr(base.index, name) | getattr(trained, name) for name in ("vocabularies", "modules")}
    return _copy_missing_files(trained.model_copy(update=files | {"coverage": coverage}), base, folder)


def with_borrowed(trained: ModelIndex, keys: Iterable[ModuleKey], base: ModelFolder, folder: str) -> ModelIndex:
    """The trained index, plus these modules of the base."""
    modules = {str(key): base.module_file(key) for key in sorted(keys)} | trained.modules
    return _copy_missing_files(trained.model_copy(update={"modules": modules}), base, folder)


def _copy_missing_files(index: ModelIndex, base: ModelFolder, folder: str) -> ModelIndex:
    for file in index.files:
        file.copy_if_missing(base.location, folder)
    return index
