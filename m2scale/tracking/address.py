"""Where the MLflow store is."""

import os

_SQLITE = "sqlite:///"


def tracking_uri(configured: str | None) -> str:
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    return _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else uri


def sqlite_file(uri: str) -> str | None:
    return uri.removeprefix(_SQLITE) if uri.startswith(_SQLITE) else None
