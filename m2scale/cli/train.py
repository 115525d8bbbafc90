"""The commands that take a config: prepare, plan, train and extend."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from m2scale.cli.options import AsJson, ConfigFile, Model, Overrides

if TYPE_CHECKING:
    from m2scale.config import Config
    from ray_jobs.workflows.outcome import Outcome


def prepare(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Clean the corpora, train the vocabularies and write the shards."""
    from m2scale.artifacts.run_config import load_run_config
    from m2scale.cli.tables import print_report
    from ray_jobs.workflows.distil import run_teachers
    from ray_jobs.workflows.prepare import prepare_job

    report = prepare_job(run_teachers(load_run_config(config, overrides or [])))
    print(json.dumps(report)) if as_json else print_report(report)


def plan(
    config: ConfigFile,
    overrides: Overrides = None,
    add_to: Annotated[str | None, Option(metavar="MODEL", help="Plan add-language on this model.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show which worker would hold what, with memory, traffic, epochs and the estimated time."""
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.artifacts.run_config import load_addition_config, load_run_config
    from m2scale.cli.tables import print_plan
    from ray_jobs.workflows.addition_configs import addition_configs
    from ray_jobs.workflows.distil import with_teacher_corpora

    if not add_to:
        summary = _plan_summary(with_teacher_corpora(load_run_config(config, overrides or [])))
        print(json.dumps(summary)) if as_json else print_plan(summary)
        return
    settings = load_addition_config(add_to, config, overrides or [])
    additions = addition_configs(settings, ModelFolder(add_to), must_exist=False)
    plans = {language: _plan_summary(each) for language, each in additions.items()}
    if as_json:
        trained = sum(summary["trained_parameters"] for summary in plans.values())
        seconds = sum(summary["estimated_seconds"] for summary in plans.values())  # one after another
        print(json.dumps({"trained_parameters": trained, "estimated_seconds": seconds, "languages": plans}))
        return
    for language, summary in plans.items():
        print(f"Adding {language}")
        print_plan(summary)


def _plan_summary(config: "Config") -> dict[str, Any]:
    from m2scale.config.automatic import chosen_settings
    from m2scale.export.ct2.limits import obstacle
    from m2scale.parallel.plan import Plan
    from ray_jobs.workflows.completion_stage import CompletionStage
    from ray_jobs.workflows.forecast import Forecast, expected_hardware
    from ray_jobs.workflows.settings import expected_run

    hardware = expected_hardware(config)
    config, coverage, manifest, warnings = expected_run(config, hardware.has_gpu)
    planned, stage = Plan(config, coverage, manifest), CompletionStage.of(config, coverage)
    summary = planned.summary(planned.place([""] * config.cluster.workers), hardware.precision)
    completion = stage.summary(planned.manifest, hardware.precision) if stage else None
    forecast = Forecast.of(planned, stage, hardware)
    return summary | {
        "chosen": chosen_settings(config),
        "complete_pairs": completion and completion | {"estimated_seconds": round(forecast.completion_seconds, 1)},
        "ctranslate2_obstacle": obstacle(config.model),
        "estimated_seconds": round(forecast.seconds, 1),
        "estimate": str(forecast),
        "warnings": warnings + summary["warnings"] + forecast.warnings,
    }


def train(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train a model. It prepares the data if needed, and resumes by itself."""
    from m2scale.artifacts.run_config import load_run_config
    from ray_jobs.workflows.distil import run_teachers

    settings = run_teachers(load_run_config(config, overrides or []))
    if settings.backtranslate.rounds:
        from ray_jobs.workflows.rounds import rounds_job

        outcome = rounds_job(settings, train_with_progress)
    else:
        outcome = train_with_progress(settings, bool(settings.train.init_from and settings.train.keep_languages))
    _print_outcome(outcome, settings, as_json)


def extend(model: Model, config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train the config's pack, such as a domain, without changing the model's own modules."""
    from m2scale.artifacts.run_config import load_extension_config
    from ray_jobs.workflows.distil import run_teachers

    settings = run_teachers(load_extension_config(model, config, overrides or []))
    _print_outcome(train_with_progress(settings, compare=True), settings, as_json)


def _print_outcome(outcome: "Outcome", settings: "Config", as_json: bool) -> None:
    from m2scale.cli.scores import print_changes

    progress, best = outcome.progress, ""
    if as_json:
        figures: dict[str, Any] = {"steps": progress.step, "loss": progress.loss, "valid_loss": progress.best_loss}
        extras = {"changes": outcome.changes, "complete_pairs": outcome.completion}
        figures |= {name: value for name, value in extras.items() if value}
        print(json.dumps({"model": outcome.model, **figures, "mlflow_run_id": outcome.mlflow_run_id}))
        return
    print_changes(outcome.changes)
    if settings.train.average > 1:
        best = f" The model is the mean of its last {settings.train.average} checkpoints."
    elif progress.best_step:
        best = f" Its best validation loss, {progress.best_loss:.3f}, is from step {progress.best_step}."
    print(f"Trained for {progress.step} steps.{best}")
    for each in outcome.completion:
        print(f"Then completed the pairs, with {each['rows']:,} synthetic rows, and trained for {each['steps']} steps.")
    print(f"Model: {outcome.model}\nMLflow run: {outcome.mlflow_run_id}")


def train_with_progress(config: "Config", compare: bool = False) -> "Outcome":
    from m2scale.cli.progress import TrainingProgress
    from ray_jobs.workflows.train import train_job

    with TrainingProgress(config.train.steps) as progress:
        return train_job(config, progress.show, compare)
