"""The check command."""

import json
import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from m2scale.cli.messages import say
from m2scale.cli.options import AsJson

if TYPE_CHECKING:
    from m2scale.training.events import CheckResult


def check(
    arguments: Annotated[list[str] | None, Argument(metavar="[CONFIG] [key=value ...]")] = None, as_json: AsJson = False
) -> None:
    """Try the kernels, the network, the storage and MLflow, and estimate a run's time."""
    from m2scale.artifacts.run_config import load_run_config
    from ray_jobs.workflows.check import check_job
    from ray_jobs.workflows.distil import with_teacher_corpora

    def show(outcome: "CheckResult") -> None:
        say(f"{'ok' if outcome.passed else 'FAILED':6} {outcome.name}: {outcome.text}")

    with tempfile.TemporaryDirectory() as scratch:
        if not arguments or "=" in arguments[0]:
            arguments = [_write_toy_config(Path(scratch)), *(arguments or [])]
        config, *overrides = arguments
        settings = with_teacher_corpora(load_run_config(config, overrides))
        result = check_job(settings, show)
    if as_json:
        print(json.dumps(result))
    elif "run_seconds" in result:
        time = timedelta(seconds=round(result["run_seconds"]))
        speed = f"{result['tokens_per_second']:,.0f} target tokens a second"
        print(f"{speed}. {result['steps']:,} steps would take {time}.")
    if not result["passed"]:
        sys.exit(1)


def _write_toy_config(folder: Path) -> str:
    """A config of generated languages, for every GPU here, or else for two CPU workers."""
    import torch

    from data_tools.toy_languages import write_corpora

    workers = torch.cuda.device_count() or 2
    settings = {
        "run_dir": "run",
        "data": write_corpora(folder, ["qaa", "qab", "qac"], pairs=2000),
        "vocab": {"size": 500},
        "model": {"preset": "small"},
        "train": {"steps": 1000, "batch_tokens": 400, "batches_per_step": max(10, workers)},
        "cluster": {"workers": workers},
        "tracking": {} if "MLFLOW_TRACKING_URI" in os.environ else {"uri": "sqlite:///mlflow.db"},
    }
    (folder / "config.json").write_text(json.dumps(settings))
    return str(folder / "config.json")
