"""Checks that a run's starting model has the modules that it needs, and is unchanged since the run began."""

from collections.abc import Iterable, Mapping

from m2scale.artifacts.model_folder import ModelFolder, read_tensors
from m2scale.config.pack import Pack
from m2scale.errors import UserError, listing
from m2scale.model.keys import CLASSIFIER, ModuleKey
from m2scale.storage.stored_file import StoredFile


def module_digests(base: ModelFolder) -> dict[str, str]:
    return {name: file.digest for name, file in base.index.modules.items()}


def require_modules(base: ModelFolder, frozen: Iterable[ModuleKey], pack: Pack | None) -> None:
    """Refuse to train against a frozen module with random weights."""
    if missing := sorted(str(key) for key in frozen if key.kind != CLASSIFIER and not base.has_module(key)):
        advice = "Keep tasks.directions to those that the model has, and set tasks.denoise=none."
        if not pack:
            advice = "Let it learn, if train.freeze names it. Otherwise leave out the directions and tasks that use it."
        elif "context_layers" in pack.traits.settings and not pack.context_layers:
            advice += " With model.pack.context_layers=1, the pack needs no encoder of the target language."
        subject = f"The {pack.title}" if pack else "This run"
        raise UserError(f"{subject} needs {listing(missing)}, which {base.location} was trained without. {advice}")


def require_unchanged(base: ModelFolder, recorded: Mapping[str, str]) -> None:
    """Refuse if a recorded module has changed. The model may have moved, or gained languages and packs."""
    now = module_digests(base)
    _refuse(base, [name for name, digest in recorded.items() if now.get(name) != digest])


def require_same_frozen(
    base: ModelFolder, frozen: Iterable[ModuleKey], folder: str, files: Mapping[str, StoredFile]
) -> None:
    """For a checkpoint that records no digests: compare its copies of the frozen modules with the base's."""

    def differs(name: str) -> bool:
        ours, theirs = read_tensors(folder, files[name]), read_tensors(base.location, base.index.modules[name])
        return ours.keys() != theirs.keys() or not all(ours[part].equal(theirs[part]) for part in ours)

    _refuse(base, [name for name in map(str, frozen) if name in base.index.modules and differs(name)])


def _refuse(base: ModelFolder, changed: list[str]) -> None:
    if changed:
        raise UserError(
            f"{base.location} is not the model that this run started from: {listing(changed)} changed. "
            "Name that model, or choose a new run_dir to train against this one."
        )
