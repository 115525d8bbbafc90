"""Where scores go."""

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder


def publish(folder: ModelFolder, metrics: dict[str, float], files: dict[str, bytes], out: str | None) -> None:
    """Write the files to `out`, and add all to the MLflow run of a model that is still in its run's folder."""
    note = storage.join(storage.parent(folder.location), "run.json")
    if folder.location.endswith("/model") and storage.exists(note):
        from m2scale.tracking.tracker import log_scores  # slow to import

        log_scores(note, {f"test/{name}": value for name, value in metrics.items()}, folder.index.step, files)
    if out:
        for name, content in files.items():
            storage.write_bytes(storage.join(out, name), content)
