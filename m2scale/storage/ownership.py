"""Records which entries of a folder m2scale made, so that a job never replaces a user's files."""

from collections.abc import Collection
from contextlib import suppress

from m2scale import storage
from m2scale.errors import UserError

RECORD = ".m2scale.json"

# Format 1 kept no record. Its folders are known by a key in one of these files, and all that it wrote there is ours.
_FORMAT_1_MARKS = {
    "run.json": "mlflow_run_id",
    "data/manifest.json": "vocabularies",
    "config.json": "backtranslate",
    "job.json": "generation",
    "lock.json": "renewed",
}


def require_owned(folder: str, names: Collection[str]) -> set[str]:
    """Refuse if one of these entries exists and m2scale did not make it. Returns the names not yet recorded."""
    if storage.exists(folder):
        raise UserError(f"{folder} is a file. Name a folder.")
    if not storage.exists(storage.join(folder, RECORD)) and _is_format_1_folder(folder):
        return set()
    unrecorded = set(names) - _recorded(folder)
    for name in sorted(unrecorded):
        location = storage.join(folder, name)
        if storage.exists(location) or (not storage.exists(storage.parent(location)) and storage.names_in(location)):
            raise UserError(
                f"{location} was not made by m2scale, which would replace it. Move it, or choose another folder."
            )
    return unrecorded


def record(folder: str, names: Collection[str]) -> None:
    if names:
        storage.write_json(storage.join(folder, RECORD), {"format": 1, "made": sorted({*_recorded(folder), *names})})


def _recorded(folder: str) -> set[str]:
    file = storage.join(folder, RECORD)
    return set(storage.read_versioned(file, 1).get("made", ())) if storage.exists(file) else set()


def _is_format_1_folder(folder: str) -> bool:
    for name, key in _FORMAT_1_MARKS.items():
        with suppress(ValueError, TypeError, RecursionError):
            if storage.exists(file := storage.join(folder, name)) and key in dict(storage.read_json(file)):
                return True
    return False
