"""Runs m2scale commands side by side, each as a Ray job of its own on the session's cluster."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from pydantic_core import to_json

from m2scale import storage
from m2scale.config import Config
from m2scale.config.automatic import stated_settings, without
from m2scale.storage.ownership import record, require_owned
from ray_jobs.runtime import CHILD_VARIABLE
from ray_jobs.runtime.resources import free_capacity, worker_resources
from ray_jobs.runtime.session import Session
from ray_jobs.runtime.stopping import StopRequest

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1


@dataclass
class _Child:
    name: str
    commands: deque[list[str]]
    output: IO[bytes]
    process: subprocess.Popen[bytes] | None = None
    relayed_bytes: int = 0
    last_line: str = ""

    def relay(self) -> None:
        """Show the lines that it has written since the last call: its steps, warnings and errors."""
        size = os.fstat(self.output.fileno()).st_size
        new = os.pread(self.output.fileno(), size - self.relayed_bytes, self.relayed_bytes)  # it shares the offset
        complete = new[: new.rfind(b"\n") + 1]
        self.relayed_bytes += len(complete)
        for line in filter(str.strip, complete.decode(errors="replace").splitlines()):
            log.info("%s: %s", self.name, line)
            self.last_line = line


def write_child_config(config: Config) -> str:
    """Write a child's config.json, without the settings that the child is to choose, or to keep from its checkpoint.

    The tracking URI can hold a password, so it goes by the environment instead.
    """
    location = storage.join(config.run_dir, "config.json")
    record(config.run_dir, require_owned(config.run_dir, ["config.json"]))
    storage.write_bytes(location, to_json(without(stated_settings(config), ["tracking.uri"]), indent=1))
    return location


def run_children(
    session: Session, tracking_uri: str, jobs: Mapping[str, list[list[str]]], check: Callable[[], None]
) -> dict[str, str]:
    """Run each job's commands in order. One failure does not stop the others. Returns the failures, with causes.

    `check` is called as they run, and ends them all if it raises.
    """
    session.max_gpus = len(jobs) * session.cluster.workers
    ray = session.start()
    at_once = max(1, free_capacity(session, worker_resources(session, cpus=1)) // session.cluster.workers)
    environment = os.environ | {
        "RAY_ADDRESS": ray.get_runtime_context().gcs_address,
        "MLFLOW_TRACKING_URI": tracking_uri,
        CHILD_VARIABLE: "1",
        # Children that score a model do so here, and spinning threads that outnumber the cores are many times slower.
        "OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // at_once)),
    }
    failures, running = {}, list[_Child]()
    with ExitStack() as stack, StopRequest() as stop:
        waiting = deque(jobs.items())
        stack.callback(_terminate, running)
        while (waiting or running) and not stop.signal_number:
            check()
            while waiting and len(running) < at_once:
                name, commands = waiting.popleft()
                log.info("%s: started.", name)
                running.append(_Child(name, deque(commands), stack.enter_context(tempfile.TemporaryFile())))
            ended = [child for child in running if not child.process or child.process.poll() is not None]
            for child in running:
                child.relay()
            for child in ended:
                if child.process and (status := child.process.returncode):
                    failures[child.name] = child.last_line if status > 0 and child.last_line else "killed"
                elif child.commands:
                    child.process = _start(child, environment)
                    continue
                log.info("%s: %s", child.name, "failed." if child.name in failures else "finished.")
                running.remove(child)
            time.sleep(0.2)
    if stop.signal_number:
        sys.exit(128 + stop.signal_number)
    return failures


def _start(child: _Child, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        [sys.executable, "-m", "m2scale", *child.commands.popleft()],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=child.output,
        start_new_session=True,  # Ctrl-C reaches it once, through _terminate
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # and so does this process's death
    )


def _terminate(children: list[_Child]) -> None:
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait()
