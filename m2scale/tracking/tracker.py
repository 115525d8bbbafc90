"""One MLflow run per job. A server that is down never holds training up: its metrics wait, and arrive later."""

import fcntl
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, RunTag
from mlflow.exceptions import MlflowException

from m2scale import storage
from m2scale.config import schema
from m2scale.errors import UserError, brief, redact, redact_all
from m2scale.tracking.address import RUN_FILE, sqlite_file, tracking_uri
from m2scale.tracking.delivery import Delivery
from m2scale.tracking.models import ModelUpload
from m2scale.tracking.names import CHANGED, WARNING, metric_batches, metric_key

log = logging.getLogger(__name__)

_SETTINGS_PER_CALL, _VALUE_CHARACTERS, _NAME_CHARACTERS = 100, 5000, 400  # MLflow's limits
_TRAINING_EXPERIMENT = {"mlflow.experimentKind": "custom_model_development"}  # or the UI shows its pages for agents
_LAST_METRIC = "tokens_per_second"  # sent last in each step, so its newest step shows how far delivery got


def _as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    return {metric_key(key): redact(str(value))[:_VALUE_CHARACTERS] for key, value in settings.items()}


@contextmanager
def _database_lock(database: str | None) -> Iterator[None]:
    """Lock a SQLite store, since MLflow fails if two jobs create its tables at once."""
    with ExitStack() as stack:
        if database:
            Path(database).parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(open(f"{database}.lock", "a")), fcntl.LOCK_EX)
        yield


class Tracker:
    """Opens the MLflow run of a job's folder: the one that an earlier attempt made, or a new one.

    `identity` is a hash of the settings. An attempt that starts from step 0 with another identity gets a new run.
    """

    def __init__(self, folder: str, settings: schema.Tracking, identity: str = "", resuming: bool = True) -> None:
        self.uri, self._settings = tracking_uri(settings.uri), settings
        try:
            with _database_lock(sqlite_file(self.uri)):
                self._client = mlflow.MlflowClient(self.uri)
                self.run_id = self._open_run(folder, identity, resuming)
            logged = self._client.get_run(self.run_id).data
            history = self._client.get_metric_history(self.run_id, _LAST_METRIC)
        except UserError:
            raise
        except ImportError as error:
            raise UserError(f"tracking.uri needs a database driver that is missing: {error}. Install it.") from None
        except Exception as error:  # each store has its own exception types
            raise UserError(f"Cannot start an MLflow run; check tracking.uri. {brief(error)}") from None
        self._params, self._tags = dict[str, str](logged.params), set[str](logged.tags)
        self.logged_step = max((point.step for point in history), default=0)
        self._delivery = Delivery(probe=partial(self._client.get_run, self.run_id))

    def _open_run(self, folder: str, identity: str, resuming: bool) -> str:
        run_file = storage.join(folder, RUN_FILE)
        if storage.exists(run_file) and (resuming or storage.read_json(run_file).get("identity") == identity):
            try:
                run = self._client.get_run(storage.read_json(run_file)["mlflow_run_id"])
                if run.info.lifecycle_stage == "active":
                    self._client.update_run(run.info.run_id, status="RUNNING")
                    return run.info.run_id
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        name = self._settings.name or storage.file_name(folder)
        run_id = self._client.create_run(self._experiment(self._settings.experiment), run_name=name).info.run_id
        storage.write_json(run_file, {"mlflow_run_id": run_id, "tracking_uri": redact(self.uri), "identity": identity})
        return run_id

    def _experiment(self, name: str) -> str:
        if experiment := self._client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":
                raise UserError(
                    f"The MLflow experiment '{name}' was deleted. Choose another tracking.experiment, or run "
                    f"`mlflow experiments restore -x {experiment.experiment_id}`."
                )
            return experiment.experiment_id
        database = sqlite_file(self.uri)
        artifacts = (Path(database).parent / "mlartifacts").as_uri() if database else None
        try:
            return self._client.create_experiment(name, artifacts, _TRAINING_EXPERIMENT)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job may just have made it
                raise
            return self._client.get_experiment_by_name(name).experiment_id

    def log_params(self, settings: Mapping[str, Any]) -> None:
        """Params are immutable, so a value that has changed since the run began becomes a tag with a prefix."""
        values = _as_text(settings)
        new = {key: value for key, value in values.items() if key not in self._params}
        self._params |= new
        self._send_in_batches("params", [Param(*item) for item in new.items()])
        changed = (key for key in values if values[key] != self._params[key] or CHANGED + key in self._tags)
        self.log_tags({CHANGED + key: values[key] for key in changed})

    def log_tags(self, tags: Mapping[str, Any]) -> None:
        values = _as_text(tags)
        self._tags.update(values)
        self._send_in_batches("tags", [RunTag(*item) for item in values.items()])

    def log_warnings(self, topic: str, warnings: Sequence[str]) -> None:
        """Tag the run with each warning's first sentence, since the UI cuts long tags. It replaces the topic's last."""
        key = WARNING + topic
        if warnings:
            self.log_tags({key: " ".join(text.partition(". ")[0].rstrip(".") + "." for text in warnings)})
        elif key in self._tags:
            self._tags.remove(key)
            self._delivery.add("some tags", partial(self._client.delete_tag, self.run_id, key))

    def log_step(self, step: int, seconds: float, metrics: Mapping[str, float]) -> None:
        """Log a step's metrics, unless they were logged before a restart."""
        if step > self.logged_step:
            self.logged_step = step
            self.log_metrics(dict(sorted(metrics.items(), key=lambda item: item[0] == _LAST_METRIC)), step, seconds)

    def log_metrics(self, metrics: Mapping[str, float], step: int, seconds: float) -> None:
        for batch in metric_batches(metrics, step, seconds):
            self._send_batch("metrics", batch)

    def log_dataset(self, name: str, digest: str, context: str, files: str) -> None:
        source = json.dumps({"uri": redact(files)[:_VALUE_CHARACTERS]})
        dataset = Dataset(name[:_NAME_CHARACTERS], digest[:8], "s3" if files.startswith("s3:") else "local", source)
        entry = DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
        self._delivery.add("the datasets", partial(self._client.log_inputs, self.run_id, [entry]))

    def log_json(self, name: str, value: Any) -> None:
        text = json.dumps(redact_all(value), indent=1, ensure_ascii=False)
        self._delivery.add(name, partial(self._client.log_text, self.run_id, text, name))

    def log_file(self, location: str, folder: str) -> None:
        def upload() -> None:
            with tempfile.TemporaryDirectory() as staging:
                staged = storage.join(staging, storage.file_name(location))
                storage.copy(location, staged)
                self._client.log_artifact(self.run_id, staged, folder)

        self._delivery.add(f"{folder}/{storage.file_name(location)}", upload)

    def log_model(self, folder: str, metrics: Mapping[str, float] | None = None) -> None:
        """The `metrics` are the model's own. MLflow shows them in the run too."""
        log.info("Sending the model to MLflow.")
        upload = ModelUpload(self.uri, self.run_id, folder, self._settings.registered, metrics or {})
        self._delivery.add("the model", upload)

    def close(self, status: str) -> None:
        """Flush the queue and end the run, unless the server stays down."""
        timeout = 120 if status == "FINISHED" else 2
        if self._delivery.drain(timeout):
            self._delivery.add("the status", partial(self._client.set_terminated, self.run_id, status))
            if self._delivery.drain(timeout):
                return
        log.warning("MLflow is still away. Run the same command again to deliver the metrics and the model.")

    def _send_in_batches(self, kind: str, entities: list[Any]) -> None:
        for first in range(0, len(entities), _SETTINGS_PER_CALL):
            self._send_batch(kind, entities[first : first + _SETTINGS_PER_CALL])

    def _send_batch(self, kind: str, entities: list[Any]) -> None:
        self._delivery.add(f"some {kind}", partial(self._client.log_batch, self.run_id, **{kind: entities}))


def check_artifact_write(uri: str, run_id: str, name: str) -> None:
    mlflow.MlflowClient(uri).log_text(run_id, "This node can write artifacts.\n", f"nodes/{name}.txt")
