"""The events that the workers send to the driver."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel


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


@dataclass(frozen=True)
class CheckResult:
    """The result of one of the checks that `m2scale check` runs."""

    name: str
    passed: bool
    text: str
    figures: dict[str, float] = field(default_factory=dict)


class Record(BaseModel):
    """The metrics of one step, which cover the steps since the record before."""

    step: int
    time: float
    metrics: dict[str, float]


Event = Started | Notice | Artifact | Samples | CheckResult | Record


class Monitor(Protocol):
    def report(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...
