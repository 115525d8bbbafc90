"""What metrics and tags are called in MLflow."""

from collections.abc import Mapping

from mlflow.entities import Metric

CHANGED = "resumed_with."  # before a setting's key: its value now, if that is no longer its param's
WARNING = "warning."  # before a topic
MAIN_SET = "test_set"  # the name of the run's first test set; test_set.NAME has each set's hash

_METRICS_PER_CALL = 1000  # MLflow's limit


def metric_key(name: str) -> str:
    """A metric's name without the characters that MLflow refuses. No language code contains a dot."""
    return name.replace(":", ".").replace("+", "group.")


def metric_batches(
    metrics: Mapping[str, float], step: int, seconds: float, model_id: str | None = None
) -> list[list[Metric]]:
    """With `model_id`, the metrics belong to that logged model as well as to their run."""
    time = int(seconds * 1000)
    points = [Metric(metric_key(name), value, time, step, model_id=model_id) for name, value in metrics.items()]
    return [points[first : first + _METRICS_PER_CALL] for first in range(0, len(points), _METRICS_PER_CALL)]
