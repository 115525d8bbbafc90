"""What the workers tell whoever started them."""

from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from m2scale import storage


@dataclass(frozen=True)
class Started:
    step: int
    plan: dict[str, Any]
    device: str


@dataclass(frozen=True)
class Notice:
    """A warning for the user."""

    text: str


@dataclass(frozen=True)
class Artifact:
    location: str


@dataclass(frozen=True)
class Samples:
    step: int
    translations: dict[str, list[dict[str, str]]]  # by direction


class Record(BaseModel):
    """The metrics of one step, which cover the steps since the record before."""

    step: int
    time: float
    metrics: dict[str, float]


Event = Started | Notice | Artifact | Samples | Record


class Monitor(Protocol):
    def report(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...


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
