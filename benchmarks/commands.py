"""Runs the m2scale command, and watches its memory and its time."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import psutil

from benchmarks.harness import CORES, Bench, on_cores
from m2scale.config import load_config
from m2scale.training.events import Record
from m2scale.training.journal import read_journal


def start(*arguments: object, cores: int = len(CORES)) -> psutil.Popen:
    return psutil.Popen(on_cores(cores, sys.executable, "-m", "m2scale", *arguments), stdout=subprocess.DEVNULL)


class Stopwatch:
    """The seconds of a command, which has just started, by the wall clock or as the CPU time of all its processes."""

    def __init__(self, process: psutil.Popen, clock: str) -> None:
        self._process, self._clock = process, clock
        self._times, self._totals, self._own = [time.time()], [0.0], dict[int, float]()

    def sample(self) -> None:
        """Call it often. A process that has ended is in its parent's count, or else in its own last sample."""
        with_children = 0.0
        with suppress(psutil.Error):
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.Error):
                    times = process.cpu_times()
                    self._own[process.pid] = times.user + times.system
                    with_children += self._own[process.pid] + times.children_user + times.children_system
        self._times.append(time.time())
        self._totals.append(max(with_children, sum(self._own.values())))

    def at(self, moment: float) -> float:
        return moment - self._times[0] if self._clock == "wall" else float(np.interp(moment, self._times, self._totals))


def timed_training(bench: Bench, config_file: str, *overrides: str, cores: int = 1) -> Iterator[tuple[float, Record]]:
    """A new run's records, each with the seconds since the command. Ray and MLflow share the workers' cores."""
    run_dir, step, ended = load_config(config_file, overrides).run_dir, 0, False
    for part in ("checkpoints", "metrics", "model"):
        shutil.rmtree(f"{run_dir}/{part}", ignore_errors=True)
    with start("train", config_file, *overrides, cores=cores) as process:
        stopwatch = Stopwatch(process, bench.clock)
        try:
            while not ended:
                time.sleep(0.25)
                ended, records = process.poll() is not None, read_journal(run_dir, step)
                stopwatch.sample()
                for record in records:
                    step = record.step
                    yield stopwatch.at(record.time), record
        finally:
            if not ended:
                process.terminate()
    if process.returncode:
        raise ChildProcessError(f"{process.args} ended with status {process.returncode}")


def run_training(bench: Bench, config_file: str, *overrides: str, cores: int = len(CORES)) -> list[Record]:
    return [record for _, record in timed_training(bench, config_file, *overrides, cores=cores)]


def resident(process: psutil.Process) -> int:
    return process.memory_info().rss


def private_to_worker(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared if "ray::TrainingWorker" in " ".join(process.cmdline()) else 0


def peak_memory(process: psutil.Popen, memory_of: Callable[[psutil.Process], int] = resident) -> int:
    """The most memory, in MB, that the process or any of its descendants had."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, *map(memory_of, [process, *process.children(recursive=True)]))
        time.sleep(0.5)
    if process.returncode:
        raise ChildProcessError(f"{process.args} ended with status {process.returncode}")
    return peak >> 20
