"""The whole stack, through `m2scale train`: its cost over the bare step, its gain from a second worker, its memory."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from typing import Any

from benchmarks.harness import BATCH_TOKENS, CORES, MODEL_SIZE, Bench, on_cores, ratio
from benchmarks.rounds import WARMUP_STEPS
from benchmarks.training import ours
from data_tools.prepare.pipeline import Preparation
from m2scale.config import load_config
from m2scale.training.events import Record
from m2scale.training.journal import read_journal


def run_training(config_file: str, cores: int, *overrides: str) -> list[Record]:
    """A new run, with Ray and MLflow confined to the same cores as the workers."""
    run_dir = load_config(config_file).run_dir
    for part in ("checkpoints", "metrics", "model"):
        shutil.rmtree(f"{run_dir}/{part}", ignore_errors=True)
    command = on_cores(cores, sys.executable, "-m", "m2scale", "train", config_file, *overrides)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return read_journal(run_dir, after_step=0)


def _speed(config_file: str, cores: int, *overrides: str) -> float:
    """The tokens a second over the last record's steps. Those before it are the warm-up."""
    return run_training(config_file, cores, *overrides)[-1].metrics["tokens_per_second"]


def _multi30k(bench: Bench, name: str, languages: dict[str, str], **settings: Any) -> str:
    corpora = [
        {"files": {"en": "train.en.gz", code: f"train.{text}.gz"}, "lines": f"{number}::{len(languages)}"}
        for number, (code, text) in enumerate(languages.items())
    ]
    cluster = {"device": bench.device, "cpus_per_worker": 1, "address": "local"}
    return bench.config_file(name, {"data": {"train": corpora}, "cluster": cluster, "method": "published"} | settings)


def overhead(bench: Bench) -> dict[str, Any]:
    train = {
        "batch_tokens": BATCH_TOKENS,
        "steps": 2 * WARMUP_STEPS,
        "log_every": WARMUP_STEPS,
        "precision": bench.precisions[0],
    }
    config = _multi30k(bench, "stack", {"de": "de"}, model=MODEL_SIZE, train=train)
    Preparation(load_config(config)).run()

    def bare() -> float:
        """A new process each round, as for the stack, so that both time the same steps after the same warm-up."""
        contender = ours(bench, "bare", name="stack")
        speed = contender()
        contender.close()
        return speed

    figures = bench.alternate({"Ray + DeepSpeed + MLflow": partial(_speed, config, 1), "bare PyTorch step": bare})
    return {"stack": figures, "stack_vs_bare": ratio(figures, *figures)}


def two_workers(bench: Bench) -> dict[str, Any]:
    """The speed-up from a second worker. Each of Multi30k's languages plays several, on its own lines."""
    if len(CORES) < 2:
        return {"two_workers": None}
    languages = {f"{text}-{number}": text for number, text in enumerate(["de", "fr", "cs"] * 2 + ["de"])}
    train = {
        "batch_tokens": BATCH_TOKENS,
        "steps": 18,
        "log_every": 9,
        "batches_per_step": 6,
        "precision": bench.precisions[0],
    }
    config = _multi30k(bench, "scaling", languages, model={"preset": "small"}, train=train)
    Preparation(load_config(config)).run()
    apart = [ours(bench, "bare", name="scaling", core=core) for core in (0, 1)]

    def both_apart() -> float:
        """The most that a second core can give on this machine."""
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(call, apart))

    joined = {f"{n} on {n}": partial(_speed, config, n, f"cluster.workers={n}") for n in (2, 1)}
    unconnected = {"2 unconnected bare steps": both_apart, "1 bare step": apart[0]}
    figures = bench.alternate({**joined, **unconnected})
    for contender in apart:
        contender.close()
    return {"scaling": figures, "two_workers": ratio(figures, *joined), "two_cores": ratio(figures, *unconnected)}


def memory(bench: Bench) -> dict[str, Any]:
    train = {"batch_tokens": 256, "steps": 2500, "log_every": 500, "checkpoint_every": 500, "batches_per_step": 2}
    config = _multi30k(bench, "memory", {"de": "de", "fr": "fr"}, model={"preset": "tiny"}, train=train)
    records = run_training(config, 2, f"cluster.workers={1 if bench.device == 'cuda' else 2}")[1:]
    peaks = {r.step: max(value for name, value in r.metrics.items() if name.startswith("peak_memory")) for r in records}
    return {"peak_memory_mb_by_step": {step: round(peak) for step, peak in peaks.items()}}
