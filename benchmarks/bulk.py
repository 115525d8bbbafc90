"""Back-translation, `translate` and `serve` on much text, with a tiny model of generated languages."""

import json
import re
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from benchmarks import commands
from benchmarks.harness import ROOT, Bench, ratio
from data_tools.toy_languages import generate
from m2scale import Translator
from ray_jobs.workflows.backtranslate import SHARD_LINES

MODEL = ROOT / "tests/packaging/format-1/run/model"
SIZES = (100_000, 1_000_000)
_TIMED_LINES, _CLIENTS = 30 * SHARD_LINES, 32
_EDGE_SHARDS = 3  # at either end of a job, when an actor may be starting or have nothing left


def _lines(count: int) -> list[str]:
    return list(islice(cycle(dict.fromkeys(generate(50_000, seed=4)["qaa"])), count))


def _file(bench: Bench, count: int) -> Path:
    (file := bench.scratch / f"{count}.qaa").write_text("\n".join(_lines(count)))
    return file


def _backtranslate(bench: Bench, file: Path, workers: int, method: str) -> tuple[float, int]:
    """Lines a second while every actor is at work, and the largest process's memory."""
    shutil.rmtree(out := bench.scratch / "synthetic", ignore_errors=True)
    options = ["--directions=en:qaa", f"--out={out}", f"--workers={workers}", f"--method={method}"]
    peak = commands.peak_memory(commands.start("backtranslate", MODEL, f"qaa={file}", *options, cores=workers))
    finished = sorted(shard.stat().st_mtime for shard in out.glob("finished/*"))[_EDGE_SHARDS:-_EDGE_SHARDS]
    return SHARD_LINES * (len(finished) - 1) / (finished[-1] - finished[0]), peak


def backtranslating(bench: Bench) -> dict[str, Any]:
    torch.set_num_threads(1)
    translator, lines, file = Translator.load(MODEL, "cpu"), _lines(_TIMED_LINES // 3), _file(bench, _TIMED_LINES)

    def alone() -> float:
        start = time.perf_counter()
        translator.translate(lines, "qaa", "en")
        return len(lines) / (time.perf_counter() - start)

    def actors(count: int) -> float:
        return _backtranslate(bench, file, count, "beam")[0]

    figures = bench.alternate({"2 actors": partial(actors, 2), "1 actor": partial(actors, 1), "Translator": alone})
    memory = {size: _backtranslate(bench, _file(bench, size), 2, "greedy")[1] for size in SIZES}
    return {
        "backtranslating": figures,
        "two_actors": ratio(figures, "2 actors", "1 actor"),
        "actor_vs_translator": ratio(figures, "1 actor", "Translator"),
        "backtranslating_memory_mb": memory,
    }


def translating(bench: Bench) -> dict[str, Any]:
    lines = _lines(20 * _CLIENTS)
    expected = Translator.load(MODEL, "cpu", "fp32").translate(lines, "qaa", "en")
    command = [sys.executable, "-m", "m2scale", "serve", str(MODEL), "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        url = re.search(r"http://\S+", server.stderr.readline())[0]

        def ask(line: str) -> str:
            body = urllib.parse.urlencode({"q": line, "source": "qaa", "target": "en"}).encode()
            with urllib.request.urlopen(f"{url}/translate", body) as reply:
                return json.load(reply)["translatedText"]

        def clients(count: int) -> float:
            start = time.perf_counter()
            with ThreadPoolExecutor(count) as pool:
                if list(pool.map(ask, lines)) != expected:
                    raise AssertionError("The server's translations differ from the Translator's.")
            return len(lines) / (time.perf_counter() - start)

        try:
            ask(lines[0])
            figures = bench.alternate(
                {f"{_CLIENTS} clients": partial(clients, _CLIENTS), "1 client": partial(clients, 1)}
            )
        finally:
            server.terminate()
    translate = partial(commands.start, "translate", MODEL, "--from=qaa", "--to=en", "--beam=1", "-i")
    memory = {size: commands.peak_memory(translate(_file(bench, size))) for size in SIZES}
    return {"serving": figures, "many_clients": ratio(figures, *figures), "translating_memory_mb": memory}
