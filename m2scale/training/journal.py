"""The records of a run, kept beside its checkpoints."""

from m2scale import storage
from m2scale.training.events import Record


def write_journal(run_dir: str, step: int, records: list[Record]) -> None:
    """Keep records beside each checkpoint, so that a later attempt can deliver those that never reached MLflow."""
    storage.write_json(storage.join(run_dir, "metrics", f"step-{step:08d}.json"), [r.model_dump() for r in records])


def clear_journal(run_dir: str) -> None:
    storage.remove(storage.join(run_dir, "metrics"))


def read_journal(run_dir: str, after_step: int) -> list[Record]:
    folder = storage.join(run_dir, "metrics")
    names = [name for name in storage.names_in(folder) if name > f"step-{after_step:08d}.json"]
    records = {item["step"]: Record(**item) for name in names for item in storage.read_json(storage.join(folder, name))}
    return [records[step] for step in sorted(records) if step > after_step]
