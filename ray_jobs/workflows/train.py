"""The driver of a training: prepare, start the workers, restart them when they fail, and track it all."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from data_tools.prepare.pipeline import Preparation
from m2scale import storage
from m2scale.artifacts.card import training_section, write_card
from m2scale.artifacts.checkpoint import Checkpoints, Progress
from m2scale.artifacts.model_folder import INDEX, ModelFolder
from m2scale.config import Config
from m2scale.errors import RunError
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import deepspeed_settings
from m2scale.training.events import Event
from m2scale.training.journal import read_journal
from ray_jobs.runtime import cluster_address
from ray_jobs.runtime.preflight import check_nodes
from ray_jobs.runtime.resources import require_local_gpus, wait_for_workers, worker_resources
from ray_jobs.runtime.session import Session
from ray_jobs.runtime.stopping import StopRequest
from ray_jobs.workflows.job import run_dir_job
from ray_jobs.workflows.prepare import run_preparation
from ray_jobs.workflows.run_log import RunLog

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    model: str
    progress: Progress
    mlflow_run_id: str
    tracking_uri: str


def train_job(config: Config, show: Callable[[Event], None]) -> Outcome:
    """Exits if a signal stops the run."""
    preparation, settings = Preparation(config), deepspeed_settings(config)
    Plan(config, preparation.coverage).place([""] * config.cluster.workers)  # refuses an impossible one at once
    if cluster_address(config.cluster.address) is None:
        require_local_gpus(config.cluster)
    checkpoints, model = Checkpoints(config.run_dir), storage.join(config.run_dir, "model")

    with run_dir_job(config) as job:
        if checkpoint := checkpoints.newest():
            checkpoint.require_fit(config)
        run_log = RunLog(config, checkpoint is not None, job.open_run, show)
        if not job.session.is_private:
            check_nodes(job.session, config, (run_log.tracker.uri, run_log.tracker.run_id))
        manifest, report = run_preparation(preparation, job.session)
        if checkpoint:
            checkpoint.require_fit(config, manifest)
        run_log.begin(report)

        with StopRequest() as stop:
            if not _is_complete(checkpoint.progress if checkpoint else Progress(), config, model):
                plan = Plan(config, manifest.coverage, manifest)
                _run_attempts(job.session, plan, settings, run_log, lambda: bool(stop.signal_number or job.lease.lost))
        job.require_lock()

        progress = newest.progress if (newest := checkpoints.newest()) else Progress()
        if stop.signal_number and not _is_complete(progress, config, model):
            log.info("Stopped at step %d. Run the same command to go on.", progress.step)
            sys.exit(128 + stop.signal_number)
        records = read_journal(config.run_dir, after_step=progress.model_step(config) - 1)
        section = training_section(config, report, records[0].metrics if records else {})
        write_card(model, [ModelFolder(config.train.init_from)] if config.train.init_from else [], section)
        run_log.tracker.log_model(model)
        return Outcome(model, progress, run_log.tracker.run_id, run_log.tracker.uri)


def _is_complete(progress: Progress, config: Config, model: str) -> bool:
    if not (progress.is_finished(config) and storage.exists(storage.join(model, INDEX))):
        return False
    index = ModelFolder(model).index
    return (index.step, index.average) == (progress.model_step(config), config.train.average)


def _run_attempts(
    session: Session, plan: Plan, settings: dict[str, Any], run_log: RunLog, stopping: Callable[[], bool]
) -> None:
    session.start()
    from ray_jobs.runtime.attempt import Attempt  # it imports Ray, which the session must set up first

    resources, limit = worker_resources(session), plan.config.cluster.max_restarts
    for restart in range(1, limit + 2):
        workers = wait_for_workers(session, resources, stopping)
        if stopping():
            return
        if workers < plan.config.cluster.workers:
            log.warning("The cluster has room for only %d workers, so the modules are placed on those.", workers)
        fault = Attempt(plan, settings, resources, workers).run(run_log.on_event, stopping)
        run_log.catch_up()
        if fault is None or stopping():
            return
        if restart > limit:
            raise RunError(f"No restart is left (cluster.max_restarts is {limit}): {fault}.")
        log.warning("Restarting from the last checkpoint (%d of %d): %s.", restart, limit, fault)
