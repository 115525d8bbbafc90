"""Logs a model folder as an MLflow model, and downloads one."""

import json
import logging
import tempfile
import time
import warnings
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from m2scale import storage
from m2scale.errors import UserError, brief, listing
from m2scale.tracking.names import metric_batches

log = logging.getLogger(__name__)
# MLflow would check an input example by loading the model, which the driver never does.
warnings.filterwarnings("ignore", ".*An input example was not provided")

_REQUIREMENTS = (
    "babel langcodes numpy pyarrow pydantic regex ruamel.yaml safetensors sentencepiece sentencex torch unicode-rbnf"
)


def find_logged_model(client: Any, run: Any, digest: str | None) -> Any:
    """The run's logged model with this digest, or None."""
    models = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run.info.run_id}'")
    return next((model for model in models if model.tags.get("model_digest") == digest), None)


class ModelUpload:
    """A callable that logs a model folder, with its metrics. A retry continues with the same logged model."""

    def __init__(
        self, uri: str, run_id: str, folder: str, registered_name: str | None, metrics: Mapping[str, float]
    ) -> None:
        self._uri, self._client = uri, mlflow.MlflowClient(uri)
        self._run_id, self._folder, self._name, self._metrics = run_id, folder, registered_name, metrics

    def __call__(self) -> None:
        client, content = self._client, storage.read_bytes(storage.join(self._folder, "model.json"))
        run, digest, index = client.get_run(self._run_id), storage.digest(content), json.loads(content)
        logged = find_logged_model(client, run, digest) or self._create(run, digest, index)
        if logged.status != "READY":
            self._upload(logged.model_id)
            client.log_outputs(self._run_id, [LoggedModelOutput(logged.model_id, index["step"])])
            client.finalize_logged_model(logged.model_id, "READY")
        logged_before = {metric.key: metric.value for metric in logged.metrics or ()}
        for batch in metric_batches(self._metrics, index["step"], time.time(), logged.model_id):
            client.log_batch(self._run_id, [each for each in batch if logged_before.get(each.key) != each.value])
        client.set_tag(self._run_id, "model_digest", digest)
        if self._name:
            self._register(self._name, logged.model_id)

    def _create(self, run: Any, digest: str, index: dict[str, Any]) -> Any:
        """Its params tell it from other runs' models. Its name cannot: MLflow finds runs:/ID/model by that name."""
        params = {"run": run.info.run_name, "languages": listing(sorted(index["vocabularies"]), 20)}
        return self._client.create_logged_model(
            run.info.experiment_id, "model", self._run_id, {"model_digest": digest}, params
        )

    def _upload(self, model_id: str) -> None:
        columns = Schema([ColSpec("string", name) for name in ("text", "source", "target")])
        signature = ModelSignature(columns, Schema([ColSpec("string")]), ParamSchema([ParamSpec("beam", "long", 4)]))
        # A build's suffix, such as +cpu, is not on PyPI.
        requirements = [f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS.split()]
        with tempfile.TemporaryDirectory() as staging:
            mlflow.pyfunc.save_model(
                storage.join(staging, "logged"),
                loader_module="m2scale.pyfunc",
                data_path=storage.local_folder(self._folder, storage.join(staging, "model")),
                code_paths=[str(files(package)) for package in ("m2scale", "ds_configs")],
                mlflow_model=Model(run_id=self._run_id, model_id=model_id),
                signature=signature,
                pip_requirements=requirements,
            )
            self._client.log_model_artifacts(model_id, storage.join(staging, "logged"))

    def _register(self, name: str, model_id: str) -> None:
        mlflow.set_tracking_uri(self._uri)  # the registry looks for a logged model in this global store
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"models:/{model_id}"
        versions = self._client.search_model_versions(f"run_id = '{self._run_id}'")
        if not any((each.name, each.source) == (name, source) for each in versions):
            made = self._client.create_model_version(name, source, self._run_id, model_id=model_id)
            log.info("Registered the model as models:/%s/%s.", name, made.version)


@cache
def download_model(uri: str, tracking_uri: str | None) -> str:
    """The local folder of a models:/ or runs:/ model."""
    if tracking_uri:
        mlflow.set_tracking_uri(tracking_uri)
    try:
        folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=tempfile.mkdtemp(dir=_downloads.name)))
    except (MlflowException, OSError) as error:
        raise UserError(
            f"Cannot fetch {uri}; check it, and tracking.uri or MLFLOW_TRACKING_URI. {brief(error)}"
        ) from None
    for index in folder.rglob("model.json"):
        return str(index.parent)
    raise UserError(f"{uri} is not an m2scale model.")


_downloads = tempfile.TemporaryDirectory(prefix="m2scale-models-")  # deleted when the process ends
