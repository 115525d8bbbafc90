"""A copy of the first stage's model, kept while RUN_DIR/model holds that of the stage which completes the pairs."""

from m2scale import storage
from m2scale.artifacts.card import CARD
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.model_index import INDEX

COMPLETION = "completion"


def completion_folder(run_dir: str) -> str:
    return storage.join(run_dir, COMPLETION)


def first_stage_folder(run_dir: str) -> str:
    return storage.join(run_dir, COMPLETION, "first-stage")


def _is_kept(run_dir: str) -> bool:
    return storage.exists(storage.join(first_stage_folder(run_dir), INDEX))


def keep_first_stage(run_dir: str) -> ModelFolder:
    """The copy of the first stage's model. If there is none yet, it is made from RUN_DIR/model."""
    if not _is_kept(run_dir):
        _copy(storage.join(run_dir, "model"), first_stage_folder(run_dir))
    return ModelFolder(first_stage_folder(run_dir))


def restore_first_stage(run_dir: str) -> None:
    """Move the copy, if there is one, back to RUN_DIR/model, where the first stage looks for its best model so far."""
    if not _is_kept(run_dir):
        return
    kept = ModelFolder(first_stage_folder(run_dir))
    _copy(kept.location, storage.join(run_dir, "model"))
    for name in (INDEX, CARD, *(file.name for file in kept.index.files)):  # the index first: half a copy is no model
        storage.remove(storage.join(kept.location, name))


def _copy(model: str, out: str) -> None:
    if storage.exists(card := storage.join(model, CARD)):
        storage.copy(card, storage.join(out, CARD))
    ModelFolder(model).copy_to(out)
