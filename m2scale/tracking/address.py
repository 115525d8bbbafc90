"""Where the MLflow store is, and which of its runs a folder belongs to."""

import os
from urllib.parse import unquote

from m2scale import storage
from m2scale.errors import redact

RUN_FILE = "run.json"


def tracking_uri(configured: str | None) -> str:
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or f"{storage.SQLITE}mlflow.db"
    return storage.absolute_database(uri)


def sqlite_file(uri: str) -> str | None:
    return unquote(uri.removeprefix(storage.SQLITE).partition("?")[0]) if uri.startswith(storage.SQLITE) else None


def read_run_file(model: str) -> dict[str, str] | None:
    """The run.json beside a model, which names its MLflow run; None if the model has left its run's folder."""
    location = storage.join(storage.parent(model), RUN_FILE)
    return storage.read_json(location) if model.endswith("/model") and storage.exists(location) else None


def recorded_uri(run_file: dict[str, str], configured: str | None = None) -> str | None:
    """The tracking URI in a run.json. If it was redacted, the config or the environment must supply it."""
    recorded, offered = run_file.get("tracking_uri"), [configured, os.environ.get("MLFLOW_TRACKING_URI")]
    if recorded and "***" not in recorded:
        return recorded
    return next((uri for uri in offered if uri and recorded in (None, redact(uri))), None)
