"""Runs a preparation: on Ray when there is a cluster or much text, and otherwise in this process."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from data_tools.prepare.store import Result, run_here
from m2scale.config import Config
from m2scale.data.prepared import Manifest
from ray_jobs.runtime.preflight import check_nodes
from ray_jobs.workflows.job import Job, run_dir_job

log = logging.getLogger(__name__)

_WORTH_STARTING_RAY_BYTES = 32 << 20


def prepare_job(config: Config) -> dict[str, Any]:
    preparation = Preparation(config)
    with run_dir_job(config) as job:
        if not job.session.is_private:
            check_nodes(job.session, config)
        return run_preparation(preparation, job)[1]


def run_preparation(preparation: Preparation, job: Job) -> tuple[Manifest, dict[str, Any]]:
    small = job.session.is_private and preparation.input_bytes < _WORTH_STARTING_RAY_BYTES

    def run_stage(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        results = run_here(tasks) if small else job.session.run_tasks(tasks)
        job.require_lock()
        return results

    try:
        manifest = preparation.run(run_stage)
    finally:
        for warning in preparation.warnings:
            log.warning("%s", warning)
    return manifest, write_report(preparation, manifest)
