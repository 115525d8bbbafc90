"""What a finished training reports."""

from dataclasses import dataclass
from typing import Any

from m2scale.artifacts.checkpoint import Progress


@dataclass(frozen=True)
class Outcome:
    model: str
    progress: Progress  # of the first stage
    mlflow_run_id: str
    tracking_uri: str
    changes: list[dict[str, Any]]  # BLEU before and after, for a training that started from a model
    completion: list[dict[str, Any]]  # one entry for each round of completing the pairs
