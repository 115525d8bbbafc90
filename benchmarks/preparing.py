"""`prepare` on 1M and 10M generated pairs, beside bare SentencePiece; then how fast training starts on them."""

import gzip
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import psutil
import sentencepiece

from benchmarks.harness import CORES, Bench
from m2scale import storage
from m2scale.config import load_config
from m2scale.data.prepared import Manifest

SIZES = (1_000_000, 10_000_000)
_BARE_SAMPLE = 300_000


def _generate(bench: Bench, pairs: int) -> dict[str, str]:
    """Each pair joins the first half of one Multi30k pair to the second half of another."""
    files = {}
    for language in ("en", "de"):
        text = gzip.decompress(storage.read_bytes(f"{bench.multi30k}/train.{language}.gz")).decode()
        rows = [line.split() for line in text.splitlines()]
        heads, tails = [" ".join(r[: len(r) // 2]) for r in rows], [" ".join(r[len(r) // 2 :]) for r in rows]
        draw, files[language] = np.random.default_rng(0), str(bench.scratch / f"generated-{pairs}.{language}")
        with open(files[language], "w") as file:
            for _ in range(pairs // 100_000):
                file.writelines(
                    [f"{heads[a]} {tails[b]}\n" for a, b in draw.integers(len(rows), size=(100_000, 2)).tolist()]
                )
    return files


def _watch(process: psutil.Popen, memory_of: Callable[[psutil.Process], int]) -> int:
    """The most memory, in MB, that the process or any of its descendants had."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, *map(memory_of, [process, *process.children(recursive=True)]))
        time.sleep(0.5)
    if process.returncode:
        raise ChildProcessError(f"{process.args} ended with status {process.returncode}")
    return peak >> 20


def _command(*arguments: str) -> psutil.Popen:
    return psutil.Popen([sys.executable, "-m", "m2scale", *arguments], stdout=subprocess.DEVNULL)


def _bare_pairs_per_second(manifest: Manifest, files: dict[str, str]) -> float:
    """Encoding alone, of lines that are already in memory, on all the cores."""
    seconds = 0.0
    for language, name in files.items():
        model = sentencepiece.SentencePieceProcessor(model_proto=manifest.vocabulary(language).model)
        with open(name) as file:
            for _ in range(_BARE_SAMPLE // 10_000):
                lines, start = [line.rstrip() for line in islice(file, 10_000)], time.perf_counter()
                model.encode(lines, num_threads=len(CORES))
                seconds += time.perf_counter() - start
    return _BARE_SAMPLE / seconds


def _config(bench: Bench, name: str, files: dict[str, str]) -> str:
    settings = {
        "model": {"preset": "tiny"},
        "train": {"batch_tokens": 1000},
        "cluster": {"device": "cpu", "address": "local"},
    }
    return bench.config_file(name, {"data": {"train": [{"files": files}], "prepared": None}} | settings)


def _start_up(config: str) -> dict[str, float]:
    """Seconds for a 20-step run and for resuming it for 20 more, and the worker's private memory."""

    def private(process: psutil.Process) -> int:
        memory = process.memory_info()
        return memory.rss - memory.shared if "RayTrainWorker" in " ".join(process.cmdline()) else 0

    figures = {}
    for name, steps in (("start", 20), ("resume", 40)):
        start = time.perf_counter()
        figures["private_memory_mb"] = _watch(_command("train", config, f"train.steps={steps}"), private)
        figures[f"{name}_seconds"] = round(time.perf_counter() - start, 1)
    return figures


def measure(bench: Bench) -> dict[str, Any]:
    results = {}
    for pairs in SIZES:
        files = _generate(bench, pairs)
        config, start = _config(bench, f"generated-{pairs}", files), time.perf_counter()
        peak = _watch(_command("prepare", config), lambda process: process.memory_info().rss)
        seconds = time.perf_counter() - start
        bare = _bare_pairs_per_second(Manifest.load(load_config(config).run_dir), files)
        results[str(pairs)] = {
            "seconds": round(seconds, 1),
            "largest_process_mb": peak,
            "bare_pairs_per_second": round(bare),
            "vs_bare_sentencepiece": round(pairs / seconds / bare, 3),
        }
        print(f"  {pairs:,} pairs: {results[str(pairs)]}", file=sys.stderr)
    small = _config(bench, "multi30k", {"en": "train.en.gz", "de": "train.de.gz"})
    _command("prepare", small).wait()
    start_up = {str(SIZES[-1]): _start_up(config), "multi30k": _start_up(small)}
    shutil.rmtree(load_config(config).run_dir)
    return {"preparing": results, "start_up": start_up}
