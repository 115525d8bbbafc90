"""Runs a preparation: on Ray when there is a cluster or much text, and otherwise in this process."""

import json
import logging
from collections.abc import Callable, Sequence
from typing import Any

from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from data_tools.prepare.store import Result, run_in_threads, run_sequentially
from m2scale.config import Config
from m2scale.data.prepared import Manifest
from ray_jobs.runtime.pool import map_on_actors
from ray_jobs.runtime.preflight import check_nodes
from ray_jobs.runtime.resources import wait_for_workers, worker_resources
from ray_jobs.workflows.job import Job, run_dir_job

log = logging.getLogger(__name__)

_WORTH_STARTING_RAY_BYTES = 32 << 20
_PARTS_WORTH_A_POOL = 3  # of features


class _Extractor:
    """An actor that extracts the features of many parts, and so loads a pretrained encoder once."""

    def __init__(self, tasks: Sequence[Callable[[], Result]], threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._tasks = tasks

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        return item | {"result": json.dumps(self._tasks[item["task"]]())}


def prepare_job(config: Config) -> dict[str, Any]:
    preparation = Preparation(config)
    with run_dir_job(config) as job:
        if not job.session.is_private:
            check_nodes(job.session, config)
        return run_preparation(preparation, job)[1]


def run_preparation(preparation: Preparation, job: Job, starts_ray: bool = False) -> tuple[Manifest, dict[str, Any]]:
    """With `starts_ray`, Ray starts in the background as soon as the corpora have been read without an error."""
    small = job.session.is_private and preparation.input_bytes < _WORTH_STARTING_RAY_BYTES

    def run_stage(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        results = run_in_threads(tasks) if small else job.session.run_tasks(tasks)
        job.require_lock()
        if starts_ray:
            job.session.start_soon()
        return results

    def run_on_pool(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run tasks on actors. Each result is cached as it finishes, so a rerun does only the rest."""
        if job.session.is_private and len(tasks) <= _PARTS_WORTH_A_POOL:
            return run_sequentially(tasks)
        resources = worker_resources(job.session)
        actors = min(len(tasks), wait_for_workers(job.session, resources, lambda: False))
        items, results = [{"task": number} for number in range(len(tasks))], {}
        for done in map_on_actors(job.session, _Extractor, (tasks, int(resources["CPU"])), items, actors, resources):
            job.require_lock()
            results[done["task"]] = json.loads(done["result"])
        return [results[number] for number in range(len(tasks))]

    try:
        manifest = preparation.run(run_stage, run_on_pool)
    finally:
        for warning in preparation.warnings:
            log.warning("%s", warning)
    return manifest, write_report(preparation, manifest)
