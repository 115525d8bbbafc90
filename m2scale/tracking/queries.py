"""Reads runs back, for `compare`."""

import os
import tempfile
from pathlib import Path
from typing import Any

import mlflow

from m2scale.errors import UserError, brief, suggestion
from m2scale.tracking.address import sqlite_file
from m2scale.tracking.names import CHANGED

_MAX_RUNS = 1000  # compared at once: the newest


def read_runs(uri: str, experiment: str | None) -> list[dict[str, Any]]:
    if (database := sqlite_file(uri)) and not os.path.exists(database):
        raise UserError(f"There is no MLflow store at {database}. Name one with --tracking-uri.")
    try:
        client = mlflow.MlflowClient(uri)
        ids = {each.name: each.experiment_id for each in client.search_experiments()}
        if experiment and experiment not in ids:
            raise UserError(f"MLflow has no experiment '{experiment}'. {suggestion(experiment, ids)}")
        runs = client.search_runs([ids[experiment]] if experiment else list(ids.values()), max_results=_MAX_RUNS)
    except UserError:
        raise
    except Exception as error:  # each store has its own exception types
        raise UserError(f"Cannot read MLflow; check --tracking-uri. {brief(error)}") from None
    return [
        {
            "id": run.info.run_id,
            "name": run.info.run_name,
            "status": run.info.status,
            "minutes": (run.info.end_time - run.info.start_time) / 60_000 if run.info.end_time else None,
            "metrics": run.data.metrics,
            "settings": _settings(run.data),
        }
        for run in runs
    ]


def _settings(run: Any) -> dict[str, str]:
    """Its tags and params, with the values that it last resumed with."""
    tags = {key: value for key, value in run.tags.items() if not key.startswith(CHANGED)}
    return tags | run.params | {key.removeprefix(CHANGED): run.tags[key] for key in run.tags.keys() - tags.keys()}


def read_curve(uri: str, run_id: str, metric: str) -> list[tuple[int, float]]:
    return sorted((point.step, point.value) for point in mlflow.MlflowClient(uri).get_metric_history(run_id, metric))


def read_artifact(uri: str, run_id: str, name: str) -> bytes | None:
    client = mlflow.MlflowClient(uri)
    if name not in {each.path for each in client.list_artifacts(run_id, name.rpartition("/")[0])}:
        return None
    with tempfile.TemporaryDirectory() as folder:
        return Path(client.download_artifacts(run_id, name, folder)).read_bytes()
