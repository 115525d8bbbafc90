"""The commands that take a config: prepare, plan and train."""

import json
import sys
from typing import TYPE_CHECKING

from m2scale.cli.options import AsJson, ConfigFile, Overrides

if TYPE_CHECKING:
    from m2scale.config import Config
    from ray_jobs.runtime.training import Outcome


def prepare(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Clean the corpora, train the vocabularies and write the shards."""
    from m2scale.base_model import load_run_config
    from m2scale.cli.tables import print_report
    from ray_jobs.runtime.preparing import prepare_job

    report = prepare_job(load_run_config(config, overrides or []))
    print(json.dumps(report)) if as_json else print_report(report)


def plan(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show which worker would hold what, with memory, traffic and epochs."""
    import torch

    from data_tools.corpora import coverage_of, list_sources
    from m2scale.base_model import load_run_config
    from m2scale.cli.tables import print_plan
    from m2scale.data.prepared import Manifest
    from m2scale.kernels.hardware import choose_device, has_fast_bf16
    from m2scale.parallel.plan import Plan
    from m2scale.parallel.presets import choose_precision, deepspeed_settings

    settings = load_run_config(config, overrides or [])
    coverage, manifest = (
        coverage_of(settings, list_sources(settings, "train", must_exist=False)),
        Manifest.load(settings.run_dir),
    )
    planned = Plan(settings, coverage, manifest if manifest and manifest.was_made_for(settings, coverage) else None)
    here = torch.device("cpu") if settings.cluster.device == "cpu" else choose_device("auto")
    fast_bf16 = settings.cluster.device == "cuda" or has_fast_bf16(here)
    precision = choose_precision(settings, deepspeed_settings(settings), fast_bf16)
    summary = planned.summary(planned.place([""] * settings.cluster.workers), precision)
    print(json.dumps(summary)) if as_json else print_plan(summary)


def train(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train a model. It prepares the data if needed, and resumes by itself."""
    from m2scale.base_model import load_run_config

    outcome = train_with_progress(load_run_config(config, overrides or []))
    progress = outcome.progress
    if as_json:
        figures = {"steps": progress.step, "loss": progress.loss, "valid_loss": progress.best_loss}
        print(json.dumps({"model": outcome.model, **figures, "mlflow_run_id": outcome.mlflow_run_id}))
    else:
        best = (
            f" Its best validation loss, {progress.best_loss:.3f}, is from step {progress.best_step}."
            if progress.best_step
            else ""
        )
        print(f"Trained for {progress.step} steps.{best}\nModel: {outcome.model}\nMLflow run: {outcome.mlflow_run_id}")


def train_with_progress(config: "Config") -> "Outcome":
    """Exits if a signal stopped the run."""
    from m2scale.cli.progress import TrainingProgress
    from ray_jobs.runtime.training import train_job

    with TrainingProgress(config.train.steps) as progress:
        outcome = train_job(config, progress.show)
    if outcome.stopped_by:
        print(f"Stopped at step {outcome.progress.step}. Run the same command to go on.", file=sys.stderr)
        sys.exit(128 + outcome.stopped_by)
    return outcome
