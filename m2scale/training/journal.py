"""A run's metric records, stored beside its checkpoints."""

import re

from m2scale import storage
from m2scale.training.events import Record


def write_journal(run_dir: str, step: int, records: list[Record]) -> None:
    """Keep records beside each checkpoint, so that a later attempt can deliver those that never reached MLflow."""
    storage.write_json(storage.join(run_dir, "metrics", f"step-{step:08d}.json"), [r.model_dump() for r in records])


def clear_journal(run_dir: str) -> None:
    for file in _files(run_dir, after_step=0):
        storage.remove(file)


def read_journal(run_dir: str, after_step: int) -> list[Record]:
    records = {item["step"]: Record(**item) for file in _files(run_dir, after_step) for item in storage.read_json(file)}
    return [records[step] for step in sorted(records) if step > after_step]


def metrics_at(run_dir: str, step: int) -> dict[str, float]:
    """Those of the first record from this step on, if there is one."""
    return next((record.metrics for record in read_journal(run_dir, step - 1)), {})


def _files(run_dir: str, after_step: int) -> list[str]:
    """The journal files after a step. Other files in the folder are the user's."""
    folder = storage.join(run_dir, "metrics")
    named = (re.fullmatch(r"step-(\d{8,})\.json", name) for name in storage.names_in(folder))
    return [storage.join(folder, name[0]) for name in named if name and int(name[1]) > after_step]
