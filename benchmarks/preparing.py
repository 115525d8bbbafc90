"""`prepare` on 1M and 10M generated pairs, beside bare SentencePiece; then how fast training starts on them."""

import shutil
import sys
import time
from itertools import islice
from typing import Any

import numpy as np
import sentencepiece

from benchmarks import commands
from benchmarks.harness import CORES, Bench
from m2scale.config import load_config
from m2scale.data.prepared import Manifest

SIZES = (1_000_000, 10_000_000)
_BARE_SAMPLE = 300_000


def _generate(bench: Bench, pairs: int) -> dict[str, str]:
    """Each pair joins the first half of one Multi30k pair to the second half of another."""
    files = {}
    for language in ("en", "de"):
        rows = [line.split() for line in bench.lines("train", language)]
        heads, tails = [" ".join(r[: len(r) // 2]) for r in rows], [" ".join(r[len(r) // 2 :]) for r in rows]
        draw, files[language] = np.random.default_rng(0), str(bench.scratch / f"generated-{pairs}.{language}")
        with open(files[language], "w") as file:
            for _ in range(pairs // 100_000):
                file.writelines(
                    [f"{heads[a]} {tails[b]}\n" for a, b in draw.integers(len(rows), size=(100_000, 2)).tolist()]
                )
    return files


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
        "vocab": {"size": 16000},
        "model": {"preset": "tiny"},
        "train": {"batch_tokens": 1000},
        "cluster": {"device": "cpu", "address": "local"},
    }
    return bench.config_file(name, {"data": {"train": [{"files": files}], "prepared": None, "hold_out": 0}} | settings)


def _start_up(config: str) -> dict[str, float]:
    """Seconds for a 20-step run and for resuming it for 20 more, and the worker's private memory."""
    figures = {}
    for name, steps in (("start", 20), ("resume", 40)):
        start = time.perf_counter()
        figures["private_memory_mb"] = commands.peak_memory(
            commands.start("train", config, f"train.steps={steps}"), commands.private_to_worker
        )
        figures[f"{name}_seconds"] = round(time.perf_counter() - start, 1)
    return figures


def measure(bench: Bench) -> dict[str, Any]:
    results = {}
    for pairs in SIZES:
        files = _generate(bench, pairs)
        config, start = _config(bench, f"generated-{pairs}", files), time.perf_counter()
        peak = commands.peak_memory(commands.start("prepare", config))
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
    commands.start("prepare", small).wait()
    start_up = {str(SIZES[-1]): _start_up(config), "multi30k": _start_up(small)}
    shutil.rmtree(load_config(config).run_dir)
    return {"preparing": results, "start_up": start_up}
