"""One MLflow run per training. A server that is down never holds training up: its metrics wait, and arrive later."""

import fcntl
import json
import logging
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from m2scale import storage
from m2scale.config import Config
from m2scale.errors import UserError
from m2scale.tracking.address import sqlite_file, tracking_uri
from m2scale.tracking.models import upload_model

log = logging.getLogger(__name__)

_METRICS_PER_CALL, _SETTINGS_PER_CALL, _VALUE_CHARACTERS = 1000, 100, 5000  # MLflow's limits
_RETRY_SECONDS = 2
_LAST_METRIC = "tokens_per_second"  # sent last in each step, so its newest step shows how far delivery got


def metric_key(name: str) -> str:
    """A colon is not allowed on every system, and no language code holds a dot."""
    return name.replace(":", ".")


@contextmanager
def _alone_with(database: str | None) -> Iterator[None]:
    """MLflow fails if two jobs create the tables of one SQLite store at once."""
    with ExitStack() as stack:
        if database:
            Path(database).parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(open(f"{database}.lock", "a")), fcntl.LOCK_EX)
        yield


class Tracker:
    """Opens the MLflow run of a run_dir: the one that an earlier attempt made, or a new one.

    `identity` stands for what is trained. An attempt that starts from step 0 with another one is a new run.
    """

    def __init__(self, config: Config, identity: str = "", resuming: bool = True) -> None:
        self.uri = tracking_uri(config.tracking.uri)
        try:
            with _alone_with(sqlite_file(self.uri)):
                self._client = mlflow.MlflowClient(self.uri)
                self.run_id = self._open_run(config, identity, resuming)
            history = self._client.get_metric_history(self.run_id, _LAST_METRIC)
        except (MlflowException, OSError) as error:
            raise UserError(f"Cannot start an MLflow run; check tracking.uri. {error!s:.400}") from None
        self.logged_step = max((point.step for point in history), default=0)
        self._waiting: deque[Callable[[], object]] = deque()
        self._unreachable_since: float | None = None
        threading.Thread(target=self._deliver, daemon=True).start()

    def _open_run(self, config: Config, identity: str, resuming: bool) -> str:
        note = storage.join(config.run_dir, "run.json")
        if storage.exists(note) and (resuming or storage.read_json(note).get("identity") == identity):
            try:
                run = self._client.get_run(storage.read_json(note)["mlflow_run_id"])
                if run.info.lifecycle_stage == "active":
                    self._client.update_run(run.info.run_id, status="RUNNING")
                    return run.info.run_id
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        name = config.tracking.name or config.run_dir.rpartition("/")[2]
        run_id = self._client.create_run(self._experiment(config.tracking.experiment), run_name=name).info.run_id
        uri = None if "@" in self.uri else self.uri  # a password is not written down
        storage.write_json(note, {"mlflow_run_id": run_id, "tracking_uri": uri, "identity": identity})
        return run_id

    def _experiment(self, name: str) -> str:
        if experiment := self._client.get_experiment_by_name(name):
            return experiment.experiment_id
        database = sqlite_file(self.uri)
        artifacts = (Path(database).parent / "mlartifacts").as_uri() if database else None
        try:
            return self._client.create_experiment(name, artifacts)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job may just have made it
                raise
            return self._client.get_experiment_by_name(name).experiment_id

    def log_settings(self, fixed: Mapping[str, Any], changeable: Mapping[str, Any]) -> None:
        """A param can never change, so what a resumed run may change is a tag."""
        for entity, argument, settings in ((Param, "params", fixed), (RunTag, "tags", changeable)):
            items = [entity(metric_key(key), str(value)[:_VALUE_CHARACTERS]) for key, value in settings.items()]
            for first in range(0, len(items), _SETTINGS_PER_CALL):
                self._send_batch(**{argument: items[first : first + _SETTINGS_PER_CALL]})

    def log_step(self, step: int, seconds: float, metrics: Mapping[str, float]) -> None:
        """A step that a restart repeats is logged once."""
        if step > self.logged_step:
            self.logged_step = step
            self.log_metrics(dict(sorted(metrics.items(), key=lambda item: item[0] == _LAST_METRIC)), step, seconds)

    def log_metrics(self, metrics: Mapping[str, float], step: int, seconds: float) -> None:
        points = [Metric(metric_key(name), value, int(seconds * 1000), step) for name, value in metrics.items()]
        for first in range(0, len(points), _METRICS_PER_CALL):
            self._send_batch(metrics=points[first : first + _METRICS_PER_CALL])

    def log_json(self, name: str, value: Any) -> None:
        self._waiting.append(
            partial(self._client.log_text, self.run_id, json.dumps(value, indent=1, ensure_ascii=False), name)
        )

    def log_file(self, location: str, folder: str) -> None:
        def upload() -> None:
            with tempfile.TemporaryDirectory() as staging:
                staged = storage.join(staging, location.rpartition("/")[2])
                storage.copy(location, staged)
                self._client.log_artifact(self.run_id, staged, folder)

        self._waiting.append(upload)

    def log_model(self, folder: str) -> None:
        self._waiting.append(partial(upload_model, self.uri, self.run_id, folder))

    def close(self, status: str) -> None:
        """Wait for all that is still to be sent, unless the server stays away."""
        patience = 120 if status == "FINISHED" else 2
        self._waiting.append(partial(self._client.set_terminated, self.run_id, status))
        closing = time.monotonic()
        while self._waiting:
            since = self._unreachable_since
            if since is not None and time.monotonic() - max(since, closing) > patience:
                log.warning("MLflow is still away. Run the same command again to deliver the metrics and the model.")
                return
            time.sleep(0.05)

    def _send_batch(self, **entities: list[Any]) -> None:
        self._waiting.append(partial(self._client.log_batch, self.run_id, **entities))

    def _deliver(self) -> None:
        while True:
            if not self._waiting:
                time.sleep(0.25)
                continue
            try:
                self._waiting[0]()
            except Exception as error:  # each store and artifact client has its own exception types
                if not (isinstance(error, MlflowException) and error.get_http_status_code() in (400, 404)):
                    if self._unreachable_since is None:
                        self._unreachable_since = time.monotonic()
                        log.warning("MLflow does not answer; training goes on, and metrics wait. %.200s", error)
                    time.sleep(_RETRY_SECONDS)
                    continue
                log.warning("MLflow refused an entry: %.300s", error)  # sending it again would not help
            self._unreachable_since = None
            self._waiting.popleft()


def log_scores(run_note: str, metrics: Mapping[str, float], step: int, files: Mapping[str, bytes]) -> None:
    """Add scores to the run that a run.json names. A score is never lost to a store that is away."""
    note = storage.read_json(run_note)
    uri, run_id = tracking_uri(note.get("tracking_uri")), note["mlflow_run_id"]
    if (database := sqlite_file(uri)) and not os.path.exists(database):
        return
    try:
        client, now = mlflow.MlflowClient(uri), int(time.time() * 1000)
        points = [Metric(metric_key(name), value, now, step) for name, value in metrics.items()]
        for first in range(0, len(points), _METRICS_PER_CALL):
            client.log_batch(run_id, metrics=points[first : first + _METRICS_PER_CALL])
        with tempfile.TemporaryDirectory() as staging:
            for name, content in files.items():
                Path(staging, name).write_bytes(content)
            client.log_artifacts(run_id, staging, "scores")
    except (MlflowException, OSError) as error:
        log.warning("The scores could not be added to the MLflow run %s: %.200s", run_id, error)


def check_artifact_write(uri: str, run_id: str, name: str) -> None:
    mlflow.MlflowClient(uri).log_text(run_id, "This node can write artifacts.\n", f"nodes/{name}.txt")
