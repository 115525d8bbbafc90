"""Which code a job runs, and which Ray job it is."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import m2scale
from m2scale import storage
from ray_jobs.runtime import JOB_VARIABLE

_PACKAGE = Path(m2scale.__file__).parent


def code_version() -> str:
    """The version and a hash of the source, which tells two checkouts of one version apart."""
    sources = b"".join(map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py"))))
    return f"{m2scale.__version__} ({storage.digest(sources)[:8]})"


def origin_tags() -> dict[str, str]:
    tags = {"m2scale.version": code_version()}
    if (_PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=_PACKAGE, stderr=subprocess.DEVNULL)
            tags["mlflow.source.git.commit"] = commit.decode().strip()
    if job_id := json.loads(os.environ.get(JOB_VARIABLE, "{}")).get("metadata", {}).get("job_submission_id"):
        tags["ray.job_id"] = job_id
    return tags
