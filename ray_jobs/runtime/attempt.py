"""One start of the workers, watched until they finish or one of them fails."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from m2scale.parallel.plan import Plan
from m2scale.training.events import Event
from ray_jobs.runtime.mailbox import Mailbox, Pulse
from ray_jobs.runtime.worker_main import OwnRendezvousConfig, run_worker

_POLL_SECONDS = 1.0
_SHUTDOWN_SECONDS = 60


class Fault(NamedTuple):
    text: str
    error: str = ""  # the exception, if a worker raised one

    @classmethod
    def of(cls, pulse: Pulse) -> "Fault":
        return cls(f"{pulse} failed with {pulse.crash}", pulse.crash)


class Attempt:
    def __init__(
        self, plan: Plan, deepspeed_settings: dict[str, Any], resources: dict[str, float], workers: int
    ) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self._mailbox = ray.remote(num_cpus=0, label_selector=here)(Mailbox).remote()
        self._job = {"plan": plan, "deepspeed": deepspeed_settings, "resources": resources, "mailbox": self._mailbox}
        self._scaling = ScalingConfig(num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources)
        self._timeout = plan.config.cluster.timeout
        self._failure: Exception | None = None

    def run(self, on_event: Callable[[Event], None], stopping: Callable[[], bool]) -> Fault | None:
        """None if the workers ended by themselves; else what went wrong, naming the worker."""
        # Off the main thread, Ray Train leaves SIGINT alone, and this one is free to watch.
        fitting = threading.Thread(target=self._fit, daemon=True)
        fitting.start()
        try:
            while True:
                fitting.join(_POLL_SECONDS)
                ended = not fitting.is_alive()
                events, pulses = ray.get(self._mailbox.collect.remote(stopping()))
                for event in events:
                    on_event(event)
                for pulse in pulses:
                    if pulse.error:
                        raise pulse.error
                if ended:
                    return self._diagnose(pulses) if self._failure else None
                if any(not pulse.done and time.monotonic() - pulse.received > self._timeout for pulse in pulses):
                    for pulse in pulses:
                        ray.kill(pulse.actor)
                    fault = self._diagnose(pulses)
                    fitting.join(_SHUTDOWN_SECONDS)
                    return fault
        finally:
            ray.kill(self._mailbox)

    def _fit(self) -> None:
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # an actor whose notices nothing reads
        # Restarts are ours, since they must choose a worker count and say what failed.
        never_retry = FailureConfig(max_failures=0, controller_failure_limit=0)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as unused_storage:
            try:
                DataParallelTrainer(
                    run_worker,
                    train_loop_config=self._job,
                    backend_config=OwnRendezvousConfig(),
                    scaling_config=self._scaling,
                    run_config=RunConfig(name="m2scale", storage_path=unused_storage, failure_config=never_retry),
                ).fit()
            except Exception as error:
                self._failure = error

    def _diagnose(self, pulses: list[Pulse]) -> Fault:
        """When one worker fails its peers fail too, on the broken connection. This looks for the first."""
        reported = getattr(self._failure, "worker_failures", {})
        unfinished = sorted((pulse for pulse in pulses if not pulse.done), key=lambda pulse: pulse.received)
        for pulse in unfinished:
            if pulse.rank in reported:
                reason = f"{reported[pulse.rank]} {getattr(reported[pulse.rank], 'health_check_failure', '')}"
                if "running low on memory" in reason:
                    return Fault(f"{pulse} ran out of memory, and Ray killed it")
                return Fault(f"{pulse} died: it was killed, ran out of memory, or its node was lost")
        crashed = sorted((pulse for pulse in pulses if pulse.crash), key=lambda pulse: pulse.received)
        if crashed and "gloo" not in crashed[0].crash and "NCCL" not in crashed[0].crash:
            return Fault.of(crashed[0])
        if unfinished:
            slowest = min(unfinished, key=lambda pulse: (pulse.meetings, pulse.received))
            silent = time.monotonic() - unfinished[0].received > self._timeout / 2
            if self._failure is None or any("imed out" in pulse.crash for pulse in crashed):
                return Fault(
                    f"{unfinished[0] if silent else slowest} hung for {self._timeout:g} seconds (cluster.timeout)"
                )
            return Fault(f"{unfinished[0]} stopped answering: it was killed, ran out of memory, or its node was lost")
        return Fault.of(crashed[0]) if crashed else Fault(f"the workers did not start: {self._failure}")
