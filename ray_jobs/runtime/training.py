"""The driver of a training: prepare, start the workers, restart them when they fail, and track it all."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from data_tools.prepare import Preparation
from m2scale import storage
from m2scale.checkpoint import Checkpoints, Progress
from m2scale.config import Config
from m2scale.errors import RunError
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import deepspeed_settings
from m2scale.training.events import Event
from m2scale.training.lease import Lease
from ray_jobs.runtime.preflight import check_nodes, outputs_of, require_lasting
from ray_jobs.runtime.preparing import run_preparation
from ray_jobs.runtime.resources import require_local_gpus, wait_for_workers, worker_resources
from ray_jobs.runtime.session import Session
from ray_jobs.runtime.stopping import StopRequest

log = logging.getLogger(__name__)

_MLFLOW_PATIENCE_SECONDS = {"FINISHED": 120, "KILLED": 2, "FAILED": 2}


@dataclass(frozen=True)
class Outcome:
    model: str | None  # None if the run was stopped before it had one
    progress: Progress
    mlflow_run_id: str
    tracking_uri: str
    stopped_by: int | None  # a signal's number


def train_job(config: Config, show: Callable[[Event], None]) -> Outcome:
    require_lasting(outputs_of(config))
    preparation, settings = Preparation(config), deepspeed_settings(config)
    Plan(config, preparation.coverage).place([""] * config.cluster.workers)  # refuses an impossible one at once
    checkpoints, model = Checkpoints(config.run_dir), storage.join(config.run_dir, "model")
    status = "FAILED"
    with ExitStack() as stack:
        session = Session(config.cluster)
        if session.is_private:
            require_local_gpus(config.cluster)
        lease = stack.enter_context(Lease(config.run_dir))
        stack.enter_context(session)

        def open_log() -> Any:
            from ray_jobs.runtime.run_log import RunLog  # MLflow takes seconds to import; mistakes come first

            opened = RunLog(config)
            stack.callback(lambda: opened.tracker.close(status, _MLFLOW_PATIENCE_SECONDS[status]))
            return opened

        if checkpoint := checkpoints.newest():
            checkpoint.require_fit(config)
        run_log = None
        if not session.is_private:
            from m2scale.tracking import sqlite_file, tracking_uri

            require_lasting({"tracking.uri": sqlite_file(tracking_uri(config.tracking.uri))})
            run_log = open_log()
            check_nodes(session, config, (run_log.tracker.uri, run_log.tracker.run_id))
        manifest, report = run_preparation(preparation, session)
        if checkpoint:
            checkpoint.require_fit(config, manifest)
        run_log = run_log or open_log()
        run_log.begin(report, checkpoint.progress.step if checkpoint else 0)

        def on_event(event: Event) -> None:
            run_log.on_event(event)
            show(event)

        def model_step() -> int | None:
            index = storage.join(model, "model.json")
            return storage.read_json(index)["step"] if storage.exists(index) else None

        with StopRequest() as stop:
            if not (
                checkpoint
                and checkpoint.progress.is_finished(config)
                and model_step() == checkpoint.progress.model_step
            ):
                plan = Plan(config, manifest.coverage, manifest)
                _run_attempts(
                    session, plan, settings, on_event, run_log.catch_up, lambda: bool(stop.signal_number or lease.lost)
                )
        if lease.lost:
            raise RunError(f"Another job took over {config.run_dir} while this one was stalled, so this one stopped.")
        progress = newest.progress if (newest := checkpoints.newest()) else Progress()
        status = "FINISHED" if progress.is_finished(config) else "KILLED"
        if status == "FINISHED":
            run_log.tracker.log_model(model)
        stopped_by = None if status == "FINISHED" else stop.signal_number
        return Outcome(
            model if model_step() else None, progress, run_log.tracker.run_id, run_log.tracker.uri, stopped_by
        )


def _run_attempts(
    session: Session,
    plan: Plan,
    settings: dict[str, Any],
    on_event: Callable[[Event], None],
    catch_up: Callable[[], None],
    stopping: Callable[[], bool],
) -> None:
    session.start()
    from ray_jobs.runtime.attempt import Attempt  # it imports Ray, which the session must set up first

    resources, limit = worker_resources(session), plan.config.cluster.max_restarts
    for restarts in range(limit + 1):
        workers = wait_for_workers(session, resources, stopping)
        if stopping():
            return
        if workers < plan.config.cluster.workers:
            log.warning("The cluster has room for only %d workers, so the modules are placed on those.", workers)
        fault = Attempt(plan, settings, resources, workers).run(on_event, stopping)
        catch_up()
        if fault is None or stopping():
            return
        if restarts == limit:
            raise RunError(f"Training ended after {limit} restarts (cluster.max_restarts): {fault}.")
        log.warning(
            "%s. Restarting from the last checkpoint (%d of %d).", fault[0].upper() + fault[1:], restarts + 1, limit
        )
