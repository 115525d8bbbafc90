"""What the benchmarks share: the data, processes on chosen cores, and rounds that alternate the contenders."""

import atexit
import json
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

from data_tools.corpora.lines import read_lines
from m2scale.config import Config, load_config

ROOT = Path(__file__).parents[1]
CORES = sorted(os.sched_getaffinity(0))

# The model in which the peers are compared.
MODEL_SIZE = {"width": 256, "feed_forward": 1024, "heads": 8, "encoder_layers": 3, "decoder_layers": 3, "dropout": 0.1}
PIECES, BATCH_TOKENS = 4000, 2000

Figures = dict[str, float]


@dataclass(frozen=True)
class Bench:
    multi30k: str
    scratch: Path
    device: str
    precisions: list[str]  # the device's best first
    rounds: int
    clock: str = "wall"  # or cpu: the CPU seconds of all the processes of a command

    def config_file(self, name: str, settings: dict[str, Any]) -> str:
        data = {"root": self.multi30k, "prepared": str(self.scratch / "prepared")} | settings["data"]
        common = {"run_dir": name, "vocab": {"size": PIECES}, "tracking": {"uri": "sqlite:///mlflow.db"}}
        YAML().dump(common | settings | {"data": data}, self.scratch / f"{name}.yaml")
        return str(self.scratch / f"{name}.yaml")

    def lines(self, split: str, language: str) -> list[str]:
        return list(read_lines(f"{self.multi30k}/{split}.{language}.gz"))

    def bilingual(self) -> Config:
        """The config of an English-to-German model with no bridge."""
        settings = {
            "data": {"train": [{"files": {"en": "train.en.gz", "de": "train.de.gz"}}]},
            "method": "published",  # Adam, as the peers have
            "tasks": {"directions": ["en:de"], "denoise": "none"},
            "model": MODEL_SIZE | {"bridge": {"kind": "none"}},
            "train": {"batch_tokens": BATCH_TOKENS},
        }
        return load_config(self.config_file("bilingual", settings))

    def alternate(self, contenders: dict[str, Callable[[], float]]) -> dict[str, Figures]:
        """Each contender's median, lowest and highest over the rounds."""
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, measure in contenders.items():
                samples[name].append(measure())
                print(f"  {name}: {samples[name][-1]:,.1f}", file=sys.stderr)
        return {name: {"median": statistics.median(s), "low": min(s), "high": max(s)} for name, s in samples.items()}


def ratio(figures: dict[str, Figures], ours: str, *others: str) -> float:
    """The median of `ours` over that of the fastest of the others."""
    return round(figures[ours]["median"] / max(figures[name]["median"] for name in others), 3)


def on_cores(count: int, *command: object, first: int = 0) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, CORES[first : first + count])), *map(str, command)]


class Contender:
    """A process on one core that sets up once, then measures a round whenever it is asked. See rounds.py."""

    def __init__(self, command: Sequence[object], environment: dict[str, str] | None = None, core: int = 0) -> None:
        self._process = subprocess.Popen(
            on_cores(1, *command, first=core),
            start_new_session=True,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"} | (environment or {}),
        )
        atexit.register(self.close)
        self.about = self._answer()

    def __call__(self) -> float:
        os.killpg(self._process.pid, signal.SIGCONT)
        return self._answer()["speed"]

    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self._process.pid).cpu_times()[:2])

    def _answer(self) -> dict[str, Any]:
        for line in self._process.stdout or ():
            if line.startswith('{"benchmark"'):
                os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)
                return json.loads(line)["benchmark"]
        raise ChildProcessError(f"{self._process.args!r} ended with status {self._process.wait()}")

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def compare(bench: Bench, contenders: dict[str, Contender]) -> dict[str, Any]:
    try:
        figures = bench.alternate(dict(contenders))
    finally:
        for contender in contenders.values():
            contender.close()
    return {name: figures[name] | contender.about for name, contender in contenders.items()}
