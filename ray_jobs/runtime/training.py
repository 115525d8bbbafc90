"""The driver of a training: prepare, start the workers, restart them when they fail, and track it all."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from data_tools.prepare import Preparation
from m2scale import storage
from m2scale.checkpoint import Checkpoints, Progress
from m2scale.config import Config
from m2scale.errors import RunError
from m2scale.model_card import training_section, write_card
from m2scale.model_folder import INDEX, ModelFolder
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import deepspeed_settings
from m2scale.training.events import Event, read_journal
from m2scale.training.lease import Lease
from ray_jobs.runtime.preflight import check_nodes, outputs_of, require_lasting, require_lasting_store
from ray_jobs.runtime.preparing import run_preparation
from ray_jobs.runtime.resources import require_local_gpus, wait_for_workers, worker_resources
from ray_jobs.runtime.session import Session
from ray_jobs.runtime.stopping import StopRequest

if TYPE_CHECKING:
    from ray_jobs.runtime.run_log import RunLog

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    model: str
    progress: Progress
    mlflow_run_id: str
    tracking_uri: str
    stopped_by: int | None = None  # a signal's number


def train_job(config: Config, show: Callable[[Event], None]) -> Outcome:
    require_lasting(outputs_of(config))
    preparation, settings, session = Preparation(config), deepspeed_settings(config), Session(config.cluster)
    Plan(config, preparation.coverage).place([""] * config.cluster.workers)  # refuses an impossible one at once
    if session.is_private:
        require_local_gpus(config.cluster)
    checkpoints, model, status = Checkpoints(config.run_dir), storage.join(config.run_dir, "model"), "FAILED"

    with Lease(config.run_dir) as lease, session, ExitStack() as cleanup:

        @cache
        def run_log() -> "RunLog":
            """Opened as late as it can be, so that a mistake shows at once and leaves no run behind."""
            from ray_jobs.runtime.run_log import RunLog

            opened = RunLog(config, resuming=checkpoint is not None, show=show)
            cleanup.callback(lambda: opened.tracker.close(status))
            return opened

        if checkpoint := checkpoints.newest():
            checkpoint.require_fit(config)
        if not session.is_private:
            require_lasting_store(config)
            check_nodes(session, config, (run_log().tracker.uri, run_log().tracker.run_id))
        manifest, report = run_preparation(preparation, session)
        if checkpoint:
            checkpoint.require_fit(config, manifest)
        run_log().begin(report)

        with StopRequest() as stop:
            if not _is_complete(checkpoint.progress if checkpoint else Progress(), config, model):
                plan = Plan(config, manifest.coverage, manifest)
                _run_attempts(session, plan, settings, run_log(), lambda: bool(stop.signal_number or lease.lost))
        if lease.lost:
            raise RunError(f"Another job took over {config.run_dir} while this one was stalled, so this one stopped.")

        progress, tracker = newest.progress if (newest := checkpoints.newest()) else Progress(), run_log().tracker
        if not _is_complete(progress, config, model) and stop.signal_number:
            status = "KILLED"
            return Outcome(model, progress, tracker.run_id, tracker.uri, stop.signal_number)
        records = read_journal(config.run_dir, after_step=progress.model_step(config) - 1)
        section = training_section(config, report, records[0].metrics if records else {})
        write_card(model, [ModelFolder(config.train.init_from)] if config.train.init_from else [], section)
        tracker.log_model(model)
        status = "FINISHED"
        return Outcome(model, progress, tracker.run_id, tracker.uri)


def _is_complete(progress: Progress, config: Config, model: str) -> bool:
    if not (progress.is_finished(config) and storage.exists(storage.join(model, INDEX))):
        return False
    index = ModelFolder(model).index
    return (index.step, index.average) == (progress.model_step(config), config.train.average)


def _run_attempts(
    session: Session, plan: Plan, settings: dict[str, Any], run_log: "RunLog", stopping: Callable[[], bool]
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
