"""Writes scores to a folder and to MLflow."""

import logging
from dataclasses import dataclass

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import Pretrained
from m2scale.tracking.address import read_run_file, recorded_uri

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination:
    out: str | None = None  # a folder for the files
    tracked: bool = True
    tracking_uri: str | None = None

    def publish(
        self,
        model: ModelFolder | Pretrained,
        test_set: tuple[str, str],
        metrics: dict[str, float],
        files: dict[str, bytes],
    ) -> None:
        """Write the files, and log them and the metrics to the model's MLflow run if it has one."""
        if self.tracked and isinstance(model, ModelFolder) and (run_file := read_run_file(model.location)):
            if uri := recorded_uri(run_file, self.tracking_uri):
                from m2scale.tracking.scores import log_scores  # slow to import

                log_scores(uri, run_file["mlflow_run_id"], test_set, metrics, model.index.step, files)
            else:
                log.warning(
                    "The scores are not added to MLflow, whose URI has a secret. Set MLFLOW_TRACKING_URI to it."
                )
        if self.out:
            for name, content in files.items():
                storage.write_bytes(storage.join(self.out, name), content)
