"""Where the MLflow store is, and which of its runs a folder belongs to."""

import os
from urllib.parse import unquote

from m2scale import storage
from m2scale.errors import redact

RUN_FILE = "run.json"


def tracking_uri(configured: str | None) -> str:
    return storage.absolute_database(
        configured or os.environ.get("MLFLOW_TRACKING_URI") or f"{storage.SQLITE}mlflow.db"
    )


def sqlite_file(uri: str) -> str | None:
    return unquote(uri.removeprefix(storage.SQLITE).partition("?")[0]) if uri.startswith(storage.SQLITE) else None


def read_run_file(model: str) -> dict[str, str] | None:
    """For a model that is still in its run's folder."""
    note = storage.join(storage.parent(model), RUN_FILE)
    return storage.read_json(note) if model.endswith("/model") and storage.exists(note) else None


def recorded_uri(note: dict[str, str], configured: str | None = None) -> str | None:
    """A note holds no secret, so a URI that had one must come again, from the config or the environment."""
    noted, offered = note.get("tracking_uri"), [configured, os.environ.get("MLFLOW_TRACKING_URI")]
    if noted and "***" not in noted:
        return noted
    return next((uri for uri in offered if uri and noted in (None, redact(uri))), None)
