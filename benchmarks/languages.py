"""recipes/ntrex100.yaml on 4 workers: what the plan estimates, beside what the run measures."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from benchmarks import commands
from benchmarks.harness import CORES, ROOT, Bench
from m2scale import Translator
from m2scale.training.journal import read_journal
from tests.support.jobs import ray_head


def _plan(config: str) -> dict[str, Any]:
    return json.loads(subprocess.check_output([sys.executable, "-m", "m2scale", "plan", config, "--json"]))


def _config(bench: Bench, name: str, others: slice, steps: int | None) -> str:
    recipe = YAML(typ="safe").load(ROOT / "recipes/ntrex100.yaml")
    corpus = recipe["data"]["train"][0]
    recipe["data"] = {
        "root": str(Path(bench.multi30k).with_name("ntrex")),
        "train": [corpus | {"for": corpus["for"][others]}],
    }
    recipe["train"]["steps"] = steps or recipe["train"]["steps"]
    return bench.config_file(name, recipe | {"run_dir": name, "tracking": {"uri": "sqlite:///mlflow.db"}})


def _run(bench: Bench, others: int, steps: int | None) -> dict[str, Any]:
    config = _config(bench, f"ntrex{others + 1}", slice(others), steps)
    records, plan = commands.run_training(bench, config)[1:], _plan(config)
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
    thousand = bench.config_file("thousand", {"data": {"train": [corpus]}, "cluster": {"workers": 256}})
    start = time.perf_counter()
    _plan(thousand)
    seconds = round(time.perf_counter() - start, 1)
    return {
        "plan_1000_languages_seconds": seconds,
        "languages": {"100": _run(bench, 99, None), "20": _run(bench, 19, 150)},
    }


def adding(bench: Bench) -> dict[str, Any]:
    """Twenty languages join 80 in one submitted job, and one joins 4. Only the cost is of interest, not the quality."""
    large, small, alone = bench.scratch / "base", bench.scratch / "small", "cluster.workers=1"
    commands.run_training(bench, _config(bench, "base", slice(79), 1), alone)
    commands.start("merge", large, "--languages=eng,afr,arb,bak", "--out", small).wait()
    twenty, one = _config(bench, "twenty", slice(79, None), 10), _config(bench, "one", slice(98, None), 10)
    with ray_head(f"--num-cpus={len(CORES)}") as ray_job:
        for model, config in ((small, one), (large, twenty)):
            ray_job("submit", "--", "python", "-m", "ray_jobs.add_languages", model, config, alone).finish(seconds=3600)

    def first_translation(model: Path) -> float:
        start = time.perf_counter()
        Translator.load(model).translate(["Goeie môre."], "afr", "arb")
        return 1000 * (time.perf_counter() - start)

    first_translation(small)  # warms up PyTorch
    models = {"one": ("4 + 1", bench.scratch / "one"), "twenty": ("80 + 20", bench.scratch / "twenty")}
    waits = bench.alternate({name: partial(first_translation, model) for name, (_, model) in models.items()})
    return {
        "adding": {
            title: {
                "languages_afterwards": len(Translator.load(bench.scratch / name).languages),
                "worker_memory_mb": round(
                    read_journal(f"{bench.scratch}/{name}/languages/zul", 0)[-1].metrics["peak_memory_mb/worker-0"]
                ),
                "milliseconds_to_load_and_first_translate": round(waits[name]["median"]),
            }
            for name, (title, _) in models.items()
        }
    }
