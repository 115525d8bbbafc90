"""Adds test scores to the run that trained a model. Each test set keeps its own."""

import logging
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlflow

from m2scale.errors import brief
from m2scale.tracking.address import sqlite_file
from m2scale.tracking.models import find_logged_model
from m2scale.tracking.names import MAIN_SET, metric_batches

log = logging.getLogger(__name__)


def log_scores(
    uri: str,
    run_id: str,
    test_set: tuple[str, str],
    metrics: Mapping[str, float],
    step: int,
    files: Mapping[str, bytes],
) -> None:
    """Log the scores on `test_set`, a name and a hash, to the run and its model. The first set's keys lack its name."""
    try:
        if (database := sqlite_file(uri)) and not os.path.exists(database):
            raise FileNotFoundError(f"there is no store at {database}")
        client = mlflow.MlflowClient(uri)
        run = client.get_run(run_id)
        name, is_main = _register_test_set(client, run_id, run.data, *test_set)
        named = {f"test/{key}" if is_main else f"test/{name}/{key}": value for key, value in metrics.items()}
        model = find_logged_model(client, run, run.data.tags.get("model_digest"))
        for batch in metric_batches(named, step, time.time(), model and model.model_id):
            client.log_batch(run_id, metrics=batch)
        with tempfile.TemporaryDirectory() as staging:
            for file, content in files.items():
                Path(staging, file).write_bytes(content)
            client.log_artifacts(run_id, staging, "scores" if is_main else f"scores/{name}")
    except Exception as error:  # each store has its own exception types, and none may cost the user their scores
        log.warning("The scores could not be added to the MLflow run %s: %s", run_id, brief(error))


def _register_test_set(client: Any, run_id: str, run: Any, name: str, digest: str) -> tuple[str, bool]:
    """Tag the run with the test set. Returns a name that is unique in the run, and whether it is the main set."""
    if run.tags.get(f"{MAIN_SET}.{name}", digest) != digest:
        name = f"{name}-{digest[:6]}"
    client.set_tag(run_id, f"{MAIN_SET}.{name}", digest)
    if MAIN_SET not in run.tags and not any(key.startswith("test/bleu/") for key in run.metrics):
        client.set_tag(run_id, MAIN_SET, name)
        return name, True
    return name, run.tags.get(f"{MAIN_SET}.{run.tags.get(MAIN_SET)}") == digest
