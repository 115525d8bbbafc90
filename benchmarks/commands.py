"""Runs the m2scale command, and watches its memory."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from benchmarks.harness import CORES, on_cores


def start(*arguments: object, cores: int = len(CORES)) -> psutil.Popen:
    return psutil.Popen(on_cores(cores, sys.executable, "-m", "m2scale", *arguments), stdout=subprocess.DEVNULL)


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
