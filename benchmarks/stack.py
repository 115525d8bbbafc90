"""The whole stack, through `m2scale train`: its start, its cost over the bare step, a second worker, its memory."""

import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from typing import Any

from benchmarks.commands import run_training, timed_training
from benchmarks.harness import BATCH_TOKENS, CORES, MODEL_SIZE, Bench, on_cores, ratio
from benchmarks.rounds import WARMUP_STEPS
from benchmarks.training import ours
from data_tools.prepare.pipeline import Preparation
from m2scale.config import load_config


def _speed(bench: Bench, config_file: str, cores: int, *overrides: str) -> float:
    """The tokens a second over the last record's steps. Those before it are the warm-up."""
    *_, (start, before), (end, last) = timed_training(bench, config_file, *overrides, cores=cores)
    return last.metrics["tokens_per_second"] * (last.time - before.time) / (end - start)


def _multi30k(bench: Bench, name: str, languages: dict[str, str], **settings: Any) -> str:
    corpora = [
        {"files": {"en": "train.en.gz", code: f"train.{text}.gz"}, "lines": f"{number}::{len(languages)}"}
        for number, (code, text) in enumerate(languages.items())
    ]
    cluster = {"device": bench.device, "cpus_per_worker": 1, "address": "local"}
    return bench.config_file(name, {"data": {"train": corpora}, "cluster": cluster, "method": "published"} | settings)


def starting(bench: Bench) -> dict[str, Any]:
    """The seconds to the end of step 1, with the data prepared and a new MLflow store; and to one translated line."""
    config = _multi30k(
        bench, "starting", {"de": "de"}, model={"preset": "tiny"}, train={"steps": 1, "batch_tokens": 500}
    )
    Preparation(load_config(config)).run()

    def first_step() -> float:
        (bench.scratch / "mlflow.db").unlink(missing_ok=True)
        ((seconds, _),) = timed_training(bench, config)
        return seconds

    def one_line() -> float:
        def clock() -> float:
            return time.time() if bench.clock == "wall" else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        arguments, start = ["translate", bench.scratch / "starting/model", "--from", "en", "--to", "de"], clock()
        command = on_cores(1, sys.executable, "-m", "m2scale", *arguments)
        subprocess.run(command, input=b"A dog runs.\n", stdout=subprocess.DEVNULL, check=True)
        return clock() - start

    return {"starting": bench.alternate({"`train`, to step 1": first_step, "`translate`, one line": one_line})}


def overhead(bench: Bench) -> dict[str, Any]:
    train = {
        "batch_tokens": BATCH_TOKENS // 3,  # for each of three tasks
        "steps": 2 * WARMUP_STEPS,
        "log_every": WARMUP_STEPS,
        "precision": bench.precisions[0],
    }
    config = _multi30k(bench, "stack", {"de": "de"}, model=MODEL_SIZE, train=train)
    Preparation(load_config(config)).run()

    def bare() -> float:
        """A new process each round, as for the stack, so that both time the same steps after the same warm-up."""
        contender = ours(bench, "bare", name="stack")
        start, cpu_start = time.time(), contender.cpu_seconds()
        speed = contender()
        share = (contender.cpu_seconds() - cpu_start) / (time.time() - start) if bench.clock == "cpu" else 1
        contender.close()
        return speed / share

    figures = bench.alternate(
        {"Ray + DeepSpeed + MLflow": partial(_speed, bench, config, 1), "bare PyTorch step": bare}
    )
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

    joined = {f"{n} on {n}": partial(_speed, bench, config, n, f"cluster.workers={n}") for n in (2, 1)}
    unconnected = {"2 unconnected bare steps": both_apart, "1 bare step": apart[0]}
    figures = bench.alternate({**joined, **unconnected})
    for contender in apart:
        contender.close()
    return {"scaling": figures, "two_workers": ratio(figures, *joined), "two_cores": ratio(figures, *unconnected)}


def memory(bench: Bench) -> dict[str, Any]:
    train = {"batch_tokens": 256, "steps": 2500, "log_every": 500, "checkpoint_every": 500, "batches_per_step": 2}
    config = _multi30k(bench, "memory", {"de": "de", "fr": "fr"}, model={"preset": "tiny"}, train=train)
    workers = f"cluster.workers={1 if bench.device == 'cuda' else 2}"
    records = run_training(bench, config, workers, cores=2)[1:]
    peaks = {r.step: max(value for name, value in r.metrics.items() if name.startswith("peak_memory")) for r in records}
    return {"peak_memory_mb_by_step": {step: round(peak) for step, peak in peaks.items()}}
