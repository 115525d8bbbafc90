"""A model folder as an MLflow model, there and back."""

import tempfile
import warnings
from importlib.metadata import requires
from importlib.resources import files
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from m2scale import storage
from m2scale.errors import UserError

# MLflow would check an input example by loading the model, which the driver never does.
warnings.filterwarnings("ignore", ".*An input example was not provided")

_TRAINING_ONLY = ("ray", "deepspeed")


def upload_model(uri: str, run_id: str, folder: str) -> None:
    client, version = mlflow.MlflowClient(uri), storage.digest(storage.read_bytes(storage.join(folder, "model.json")))
    if client.get_run(run_id).data.tags.get("model_digest") == version:
        return
    columns = Schema([ColSpec("string", name) for name in ("text", "source", "target")])
    signature = ModelSignature(columns, Schema([ColSpec("string")]), ParamSchema([ParamSpec("beam", "long", 4)]))
    mlflow.set_tracking_uri(uri)
    with tempfile.TemporaryDirectory() as staging, mlflow.start_run(run_id):
        mlflow.pyfunc.log_model(
            name="model",
            loader_module="m2scale.pyfunc",
            data_path=storage.local_folder(folder, storage.join(staging, "model")),
            code_paths=[str(files(package)) for package in ("m2scale", "ds_configs")],
            signature=signature,
            pip_requirements=[
                name
                for name in requires("m2scale") or []
                if not name.startswith(_TRAINING_ONLY) and "extra" not in name
            ],
        )
    client.set_tag(run_id, "model_digest", version)


def download_model(uri: str) -> str:
    """The local folder of a models:/ or runs:/ model."""
    try:
        folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=tempfile.mkdtemp(dir=_downloads.name)))
    except (MlflowException, OSError) as error:
        raise UserError(f"Cannot fetch {uri}; check it, and MLFLOW_TRACKING_URI. {error!s:.300}") from None
    for index in folder.rglob("model.json"):
        return str(index.parent)
    raise UserError(f"{uri} is not an m2scale model.")


_downloads = tempfile.TemporaryDirectory(prefix="m2scale-models-")  # deleted when the process ends
