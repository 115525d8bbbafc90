"""Tries everything that a config's training needs, where it would run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from data_tools.prepare.pipeline import Preparation
from m2scale import storage
from m2scale.config import Config
from m2scale.errors import UserError
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import deepspeed_settings
from m2scale.storage.ownership import record, require_owned
from m2scale.training.events import CheckResult, Event
from ray_jobs.runtime.preflight import check_nodes, require_persistent, require_visible
from ray_jobs.runtime.resources import require_local_gpus, start_workers
from ray_jobs.workflows.job import Job, run_dir_job
from ray_jobs.workflows.prepare import run_preparation
from ray_jobs.workflows.settings import expected_run, workers_have_gpus

_SAMPLED_ROWS = 20_000


def check_job(config: Config, show: Callable[[CheckResult], None]) -> dict[str, Any]:
    """Run the checks in RUN_DIR/check, which is then removed."""
    results, folder = list[CheckResult](), storage.join(config.run_dir, "check")

    def on_event(event: Event) -> None:
        if isinstance(event, CheckResult):
            results.append(event)
            show(event)

    require_persistent({"run_dir": folder})
    Preparation(config)  # names a missing file at once
    record(config.run_dir, require_owned(config.run_dir, ["check"]))
    with run_dir_job(trial := _trial_config(config, folder)) as job:
        try:
            if job.session.is_private:
                require_local_gpus(config.cluster)
            check_storage = partial(check_nodes, job.session, trial)
            on_event(_run_check("storage", "every node reads and writes run_dir", check_storage))
            on_event(_run_check("mlflow", "every node writes to MLflow", lambda: _write_to_mlflow(job, trial)))
            if results[0].passed:
                config, _, manifest, _ = expected_run(config, workers_have_gpus(job.session))
                trial = _trial_config(config, folder)
                manifest = manifest or run_preparation(Preparation(trial), job)[0]
                _run_workers(job, Plan(trial, manifest.coverage, manifest), on_event)
        finally:
            storage.remove(storage.join(folder, "data"))
    storage.remove(folder)
    figures = {name: value for result in results for name, value in result.figures.items()}
    checks = {result.name: {"passed": result.passed, "text": result.text} for result in results}
    return {
        "passed": all(result.passed for result in results),
        "checks": checks,
        "steps": config.train.steps,
        **figures,
    }


def _trial_config(config: Config, folder: str) -> Config:
    settings: dict[str, Any] = config.model_dump() | {"run_dir": folder}
    settings["data"] |= {"prepared": None, "valid": [], "test": [], "hold_out": 0}
    for corpus in settings["data"]["train"]:
        start, stop, step = [*corpus["lines"].split(":"), ""][:3]
        last = int(start or 0) + _SAMPLED_ROWS * int(step or 1)
        corpus["lines"] = f"{start}:{min(last, int(stop or last))}:{step}"
    settings["tracking"] |= {"experiment": "m2scale-check", "name": storage.file_name(config.run_dir)}
    return Config.model_validate(settings)


def _run_check(name: str, success: str, trial: Callable[[], None]) -> CheckResult:
    try:
        trial()
    except UserError as error:
        return CheckResult(name, False, str(error))
    return CheckResult(name, True, success)


def _write_to_mlflow(job: Job, trial: Config) -> None:
    tracker = job.open_run(trial.tracking, resuming=False)
    require_visible(job.session, {}, (tracker.uri, tracker.run_id))


def _run_workers(job: Job, plan: Plan, on_event: Callable[[Event], None]) -> None:
    workers = start_workers(job.session, lambda: False)
    assert workers is not None
    if fault := workers.run(plan, deepspeed_settings(plan.config), on_event, lambda: False, checking=True):
        on_event(CheckResult("run", False, fault.text))
