"""Before any long work on a cluster: can every node run this code, see the storage and write to MLflow?"""

import os
import uuid
from importlib.metadata import PackageNotFoundError, version

from m2scale import storage
from m2scale.config import Config, schema
from m2scale.errors import UserError, brief
from m2scale.tracking.address import sqlite_file, tracking_uri
from ray_jobs.runtime.origin import code_version
from ray_jobs.runtime.session import Session

_PACKAGES = ("torch", "deepspeed", "sentencepiece", "pyarrow")
_WORKING_COPY = "/runtime_resources/working_dir_files/"


def require_persistent(locations: dict[str, str | None]) -> None:
    """Refuse an output inside a submitted job's working directory, which Ray deletes."""
    for key, location in locations.items():
        if location and _WORKING_COPY in location:
            raise UserError(
                f"{key} is inside the job's copy of the working directory, which Ray deletes: {location}. "
                f"Set {key} to a shared folder, an s3:// URI or, for MLflow, a server."
            )


def require_persistent_store(settings: schema.Tracking) -> None:
    require_persistent({"tracking.uri": sqlite_file(tracking_uri(settings.uri))})


def outputs_of(config: Config) -> dict[str, str | None]:
    return {"run_dir": config.run_dir, "data.prepared": config.data.prepared}


def check_nodes(session: Session, config: Config, mlflow_run: tuple[str, str] | None = None) -> None:
    require_visible(session, {key: folder for key, folder in outputs_of(config).items() if folder}, mlflow_run)


def require_visible(session: Session, folders: dict[str, str], mlflow_run: tuple[str, str] | None = None) -> None:
    ray, probe = session.start(), f"probe-{uuid.uuid4().hex}"
    for folder in folders.values():
        storage.write_bytes(storage.join(folder, probe, "driver"), b"")
    try:
        inspect, checks = ray.remote(num_cpus=0)(_inspect), {}
        for node in ray.nodes():
            if node["Alive"]:
                there = inspect.options(label_selector={"ray.io/node-id": node["NodeID"]})
                key = node["NodeManagerAddress"], node["NodeID"]
                checks[key] = there.remote(_versions(), folders, probe, mlflow_run)
        for (address, node_id), check in checks.items():
            try:
                problem = ray.get(check, timeout=session.cluster.timeout)
            except ray.exceptions.RayError as error:
                if not any(node["Alive"] and node["NodeID"] == node_id for node in ray.nodes()):
                    continue  # lost meanwhile; the run will do without it
                problem = f"cannot run m2scale. Install it there, or submit with a runtime environment. {brief(error)}"
            if problem:
                raise UserError(f"The node {address} {problem}")
    finally:
        for folder in folders.values():
            storage.remove(storage.join(folder, probe))


def _versions() -> dict[str, str]:
    """The versions that every node must share. A suffix such as +cpu is ignored, since the head often has it."""
    versions = {"m2scale": code_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package).partition("+")[0]
        except PackageNotFoundError:
            versions[package] = "(missing)"
    return versions


def _inspect(expected: dict[str, str], folders: dict[str, str], probe: str, mlflow_run: tuple[str, str] | None) -> str:
    """What is wrong on this node, if anything."""
    for package, found in _versions().items():
        if found != expected[package]:
            return f"has {package} {found}, but the driver has {expected[package]}. Install the same on every node."
    for key, folder in folders.items():
        try:
            storage.read_bytes(storage.join(folder, probe, "driver"))
            storage.write_bytes(storage.join(folder, probe, uuid.uuid4().hex), b"")
        except (OSError, UserError) as error:
            return f"cannot use {folder} ({error}). Set {key} to a shared folder or an s3:// URI."
    return _inspect_mlflow(*mlflow_run) if mlflow_run else ""


def _inspect_mlflow(uri: str, run_id: str) -> str:
    import ray

    from m2scale.tracking.tracker import check_artifact_write  # slow to import

    if (database := sqlite_file(uri)) and not os.path.exists(database):
        return f"cannot see the SQLite store {database}. Set tracking.uri to an MLflow server, or to a shared folder."
    try:
        check_artifact_write(uri, run_id, ray.get_runtime_context().get_node_id()[:12])
    except Exception as error:  # each artifact store has its own exception types
        return f"cannot write an MLflow artifact. Check tracking.uri and the store's credentials there. {brief(error)}"
    return ""
