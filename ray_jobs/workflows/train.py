"""The driver of a training: prepare, start the workers, restart them when they fail, and track it all."""

import logging
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from data_tools.prepare.pipeline import Preparation
from m2scale import storage
from m2scale.artifacts.base_model import require_modules, require_unchanged
from m2scale.artifacts.card import CARD, training_section, write_card
from m2scale.artifacts.checkpoint import Checkpoints, Progress
from m2scale.artifacts.model_folder import ModelFolder, holds_step
from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config
from m2scale.data.prepared import Manifest
from m2scale.errors import RunError, UserError
from m2scale.languages.coverage import Coverage
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import deepspeed_settings
from m2scale.tasks.choice import build_tasks
from m2scale.training.events import Event, Started
from m2scale.training.journal import metrics_at
from ray_jobs.runtime import cluster_address
from ray_jobs.runtime.preflight import check_nodes
from ray_jobs.runtime.resources import ScaleUpRequest, require_local_gpus, start_workers, worker_resources
from ray_jobs.runtime.session import Session
from ray_jobs.runtime.stopping import StopRequest
from ray_jobs.workflows.completion_stage import CompletionStage, why_no_stage
from ray_jobs.workflows.first_stage import COMPLETION, first_stage_folder, restore_first_stage
from ray_jobs.workflows.forecast import Forecast, worker_hardware
from ray_jobs.workflows.job import Job, run_dir_job
from ray_jobs.workflows.outcome import Outcome
from ray_jobs.workflows.prepare import run_preparation
from ray_jobs.workflows.routes import record_validation_routes
from ray_jobs.workflows.run_log import RunLog, model_metrics
from ray_jobs.workflows.settings import settled_config

if TYPE_CHECKING:
    from ray_jobs.runtime.root_cause import Fault
    from ray_jobs.runtime.worker_group import WorkerGroup

log = logging.getLogger(__name__)

_SAME_ERRORS = 3


def train_job(config: Config, show: Callable[[Event], None], compare: bool = False, announce: bool = True) -> Outcome:
    """Train, complete the pairs if the config asks for it, and record the best routes. Exits if a signal stops it.

    With `compare`, the result is scored beside the model that it started from. With `announce`, the estimated time and
    any warnings about the config are logged first.
    """
    preparation, settings = Preparation(config), deepspeed_settings(config)
    if config.train.init_from and (config.model.pack or config.train.freeze):
        tasks = build_tasks(preparation.coverage, config)
        frozen = {key for task in tasks for key in task.modules} - {key for task in tasks for key in task.trained}
        require_modules(starting_model(config), frozen, config.model.pack)
    if not (places_later := _placement_needs_data(config)):
        _require_placement(config, preparation.coverage)
    stage = CompletionStage.of(config, preparation.coverage)
    if cluster_address(config.cluster.address) is None:
        require_local_gpus(config.cluster)
    checkpoints, model = Checkpoints(config.run_dir), storage.join(config.run_dir, "model")
    entries = ["checkpoints", "model", "best", "metrics", "profile", *([COMPLETION] if stage else [])]

    with run_dir_job(config, *entries) as job:
        if checkpoint := checkpoints.newest():
            checkpoint.require_compatible(config)
            if config.train.init_from:
                require_unchanged(starting_model(config), checkpoint.base or {})
        elif not checkpoints.steps() and storage.exists(storage.join(model, CARD)):
            raise UserError(f"{model} is a finished model with no checkpoint to go on from. Choose a new run_dir.")
        run_log = RunLog(config, checkpoint is not None, job.open_run, show)
        if not job.session.is_private:  # a run that exists is not opened until its data is known to fit
            check_nodes(job.session, config, None if checkpoint else run_log.address)
        progress = checkpoint.progress if checkpoint else Progress()
        starts_early = _starts_early(job.session, config, progress)
        manifest, report = run_preparation(preparation, job, starts_early)
        early_workers = job.session.in_background(start_workers) if starts_early else None
        if checkpoint and not job.session.is_private:
            check_nodes(job.session, config, run_log.address)
        config = settled_config(preparation, manifest, job.session)
        if places_later:
            _require_placement(config, manifest.coverage)
        stage = CompletionStage.of(config, manifest.coverage)
        run_log.begin(config, manifest, report)

        tracker, rounds = run_log.tracker, []
        is_in_second_stage = stage and _is_complete(progress, config, first_stage_folder(config.run_dir))
        if not is_in_second_stage:
            restore_first_stage(config.run_dir)  # the config may now ask for more steps, or for no second stage
            if announce and not progress.is_finished(config):
                _announce(Plan(config, manifest.coverage, manifest), stage, job.session, progress.step, run_log)
            progress = _first_stage(config, manifest, settings, job, run_log, progress, early_workers)
            section = training_section(config, report, metrics_at(config.run_dir, progress.model_step(config)))
            write_card(model, [starting_model(config)] if config.train.init_from else [], section)
        if stage := CompletionStage.of(config, manifest.coverage, progress.step):
            from ray_jobs.workflows.complete_pairs import complete_pairs  # it loads PyTorch

            rounds = complete_pairs(
                stage, manifest, job, tracker.run_id, lambda child: train_job(child, show, announce=False)
            )
        elif config.complete_pairs.rounds:
            log.info("The pairs are not completed: %s.", why_no_stage(config))
        _choose_routes(config, job)
        last = (rounds[-1]["run_dir"], rounds[-1]["steps"]) if rounds else (config.run_dir, progress.model_step(config))
        job.log_model(tracker, model, model_metrics(metrics_at(*last)))
        changes = _compare_with_start(config, job, run_log, progress.step) if compare else []
        return Outcome(model, progress, tracker.run_id, tracker.uri, changes, rounds)


def _starts_early(session: Session, config: Config, progress: Progress) -> bool:
    """Whether Ray and the workers start while the driver prepares and opens MLflow. A shared cluster is not held so."""
    return session.is_private and not progress.is_finished(config)


def _placement_needs_data(config: Config) -> bool:
    """Whether settings that are yet to be chosen decide if the run fits its workers."""
    pending = config.automatic.pending
    return {"train.batch_tokens", "train.batches_per_step"} <= pending or bool(pending and config.cluster.memory_gb)


def _require_placement(config: Config, coverage: Coverage) -> None:
    """Refuse workers on which either stage cannot be placed."""
    Plan(config, coverage).place([""] * config.cluster.workers)
    if stage := CompletionStage.of(config, coverage):
        stage.summary(None, "fp32")


def _announce(plan: Plan, stage: CompletionStage | None, session: Session, steps_done: int, run_log: RunLog) -> None:
    resources = worker_resources(session)
    hardware = worker_hardware(plan.config, "GPU" in resources, int(resources["CPU"]))
    (forecast := Forecast.of(plan, stage, hardware, steps_done)).announce()
    run_log.tracker.log_warnings("config", forecast.warnings)


def _first_stage(
    config: Config,
    manifest: Manifest,
    settings: dict[str, Any],
    job: Job,
    run_log: RunLog,
    progress: Progress,
    early_workers: "Future[WorkerGroup | None] | None",
) -> Progress:
    """Train on the config's own corpora, from `progress` to the end."""
    model = storage.join(config.run_dir, "model")
    with StopRequest() as stop:
        if not _is_complete(progress, config, model):
            plan = Plan(config, manifest.coverage, manifest)
            workers = early_workers.result() if early_workers else None
            _run_attempts(
                job.session, plan, settings, run_log, lambda: bool(stop.signal_number or job.lease.lost), workers
            )
    job.require_lock()
    progress = Checkpoints(config.run_dir).progress()
    if stop.signal_number and (config.complete_pairs.rounds or not _is_complete(progress, config, model)):
        log.info("Stopped at step %d. Run the same command to go on.", progress.step)
        sys.exit(128 + stop.signal_number)
    return progress


def _choose_routes(config: Config, job: Job) -> None:
    """Compare the routes once for each model. A pack keeps its base's, and one of an earlier format stays direct."""
    model = ModelFolder(config.run_dir)
    if not (config.model.pack or model.index.routes) and "routes" in model.index.model_fields_set:
        record_validation_routes(config, job, model)


def _compare_with_start(config: Config, job: Job, run_log: RunLog, step: int) -> list[dict[str, Any]]:
    """Each direction's BLEU with the finished model, and with the one that the run started from."""
    from ray_jobs.workflows.changes import measure_changes  # it loads PyTorch

    job.session.close()
    try:
        run_log.log_changes(changes := measure_changes(config), step)
    except UserError as error:  # the model is finished all the same
        log.warning("The model is not scored beside the one that it started from. %s", error)
        return []
    return changes


def _is_complete(progress: Progress, config: Config, model: str) -> bool:
    """Whether the first stage has ended, and the folder `model` holds its result."""
    return progress.is_finished(config) and holds_step(model, progress.model_step(config), config.train.average)


def _run_attempts(
    session: Session,
    plan: Plan,
    settings: dict[str, Any],
    run_log: RunLog,
    stopping: Callable[[], bool],
    workers: "WorkerGroup | None",
) -> None:
    """Run `workers`, or new ones, until the training ends. After a failure, start again from the last checkpoint."""
    resources, limit, restarts = worker_resources(session), plan.config.cluster.max_restarts, 0
    errors = Counter[tuple[str, int]]()  # by text and by the checkpoint that the attempt had reached
    while (workers := workers or start_workers(session, stopping)) and not stopping():
        if workers.size < plan.config.cluster.workers:
            log.warning("The cluster has room for only %d workers, so the modules are placed on those.", workers.size)
        log.info("Starting %d workers.", workers.size)
        scale_up = ScaleUpRequest(session, resources, plan.config.cluster.workers - workers.size)
        fault, workers = _attempt(plan, settings, workers, run_log, stopping, scale_up), None
        progress = Checkpoints(plan.config.run_dir).progress()
        if stopping() or (fault is None and (progress.is_finished(plan.config) or not scale_up.is_granted())):
            return
        if fault is None:
            log.info("The cluster has room for more workers, so the run goes on with them from step %d.", progress.step)
            continue
        errors[fault.error, progress.step] += 1
        if fault.error and errors[fault.error, progress.step] == _SAME_ERRORS:
            raise RunError(f"The same error came {_SAME_ERRORS} times, so no restart will mend it: {fault.text}.")
        if (restarts := restarts + 1) > limit:
            raise RunError(f"No restart is left (cluster.max_restarts is {limit}): {fault.text}.")
        log.warning("Restarting from the last checkpoint (%d of %d): %s.", restarts, limit, fault.text)


def _attempt(
    plan: Plan,
    settings: dict[str, Any],
    workers: "WorkerGroup",
    run_log: RunLog,
    stopping: Callable[[], bool],
    scale_up: ScaleUpRequest,
) -> "Fault | None":
    """Run one group of workers, and return why it failed, if it did. It also stops once missing workers could join."""

    def on_event(event: Event) -> None:
        run_log.on_event(event)
        if isinstance(event, Started):
            scale_up.submit()

    try:
        fault = workers.run(plan, settings, on_event, lambda: stopping() or scale_up.is_granted())
    finally:
        scale_up.release()
    run_log.catch_up()
    return fault
