"""recipes/ntrex100.yaml on 4 workers: what the plan estimates, beside what the run measures."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from benchmarks.harness import CORES, ROOT, Bench
from benchmarks.stack import run_training


def _plan(config: str) -> dict[str, Any]:
    return json.loads(subprocess.check_output([sys.executable, "-m", "m2scale", "plan", config, "--json"]))


def _run(bench: Bench, others: int, steps: int | None) -> dict[str, Any]:
    recipe = YAML(typ="safe").load(ROOT / "recipes/ntrex100.yaml")
    corpus = recipe["data"]["train"][0]
    recipe["data"] = {
        "root": str(Path(bench.multi30k).with_name("ntrex")),
        "train": [corpus | {"for": corpus["for"][:others]}],
    }
    recipe["train"]["steps"] = steps or recipe["train"]["steps"]
    config = bench.config_file(
        f"ntrex{others + 1}", recipe | {"run_dir": f"ntrex{others + 1}", "tracking": {"uri": "sqlite:///mlflow.db"}}
    )
    records, plan = run_training(config, len(CORES))[1:], _plan(config)
    series = defaultdict(list)
    for record in records:
        for name, value in record.metrics.items():
            series[name].append(value)
    ranks = range(len(plan["workers"]))
    losses = [values for name, values in series.items() if name.startswith("loss/")]
    busy = [fmean(series[f"busy_seconds_per_step/worker-{rank}"]) for rank in ranks]
    return {
        "tasks": len(losses),
        "tasks_whose_loss_fell": sum(values[-1] < values[0] for values in losses),
        "largest_share_of_parameters": round(max(w["parameters"] for w in plan["workers"]) / plan["parameters"], 3),
        "busiest_load": {
            "planned": max(w["load"] for w in plan["workers"]),
            "measured": round(max(busy) / fmean(busy), 3),
        },
        "sync_bytes_per_step": {
            "planned": plan["sync_bytes_per_step"],
            "measured": fmean(series["sync_bytes_per_step/worker-0"]),
        },
        "peak_memory_mb": {
            "planned": max(w["memory_bytes"] for w in plan["workers"]) >> 20,
            "measured": round(max(series[f"peak_memory_mb/worker-{rank}"][-1] for rank in ranks)),
        },
    }


def measure(bench: Bench) -> dict[str, Any]:
    corpus = {"for": [f"x{number}" for number in range(999)], "files": {"en": "{pair}.en", "{lang}": "{pair}.{lang}"}}
    thousand, start = (
        bench.config_file("thousand", {"data": {"train": [corpus]}, "cluster": {"workers": 256}}),
        time.perf_counter(),
    )
    _plan(thousand)
    seconds = round(time.perf_counter() - start, 1)
    return {
        "plan_1000_languages_seconds": seconds,
        "languages": {"100": _run(bench, 99, None), "20": _run(bench, 19, 150)},
    }
