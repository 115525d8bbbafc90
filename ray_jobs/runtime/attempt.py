"""One start of the workers, watched until they finish or one of them fails."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from m2scale.parallel.plan import Plan
from m2scale.training.events import Event
from ray_jobs.runtime.mailbox import Heartbeat, Mailbox
from ray_jobs.runtime.root_cause import Fault, is_hung, root_cause
from ray_jobs.runtime.worker_main import RendezvousConfig, run_worker

_POLL_SECONDS = 1.0
_SHUTDOWN_SECONDS = 60


def _kill_workers(heartbeats: list[Heartbeat], fit_thread: threading.Thread) -> None:
    """Kill the workers and wait for Ray Train. If its thread outlives the session, Ray ends the whole process."""
    for heartbeat in heartbeats:
        ray.kill(heartbeat.actor)
    fit_thread.join(_SHUTDOWN_SECONDS)


class Attempt:
    def __init__(
        self, plan: Plan, settings: dict[str, Any], resources: dict[str, float], workers: int, checking: bool = False
    ) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self._mailbox = ray.remote(num_cpus=0, label_selector=here)(Mailbox).remote()
        self._job = {"plan": plan, "deepspeed": settings, "resources": resources, "mailbox": self._mailbox}
        self._job["checking"] = checking
        self._scaling = ScalingConfig(num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources)
        self._timeout = plan.config.cluster.timeout
        self._failure: Exception | None = None

    def run(self, on_event: Callable[[Event], None], stopping: Callable[[], bool]) -> Fault | None:
        """Run the workers. Returns None if they ended normally, and otherwise what went wrong and on which worker."""
        # Off the main thread, Ray Train leaves SIGINT alone, and this one is free to watch.
        fit_thread = threading.Thread(target=self._fit, daemon=True)
        fit_thread.start()
        try:
            while True:
                fit_thread.join(_POLL_SECONDS)
                ended = not fit_thread.is_alive()
                events, heartbeats = ray.get(self._mailbox.collect.remote(stopping()))
                for event in events:
                    on_event(event)
                if errors := [heartbeat.error for heartbeat in heartbeats if heartbeat.error]:
                    _kill_workers(heartbeats, fit_thread)
                    raise errors[0]
                if ended:
                    return self._diagnose(heartbeats) if self._failure else None
                if is_hung(heartbeats, self._timeout, time.monotonic()):
                    fault = self._diagnose(heartbeats)
                    _kill_workers(heartbeats, fit_thread)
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
                    backend_config=RendezvousConfig(),
                    scaling_config=self._scaling,
                    run_config=RunConfig(name="m2scale", storage_path=unused_storage, failure_config=never_retry),
                ).fit()
            except Exception as error:
                self._failure = error

    def _diagnose(self, heartbeats: list[Heartbeat]) -> Fault:
        lost = getattr(self._failure, "worker_failures", {})
        reported = {rank: f"{error} {getattr(error, 'health_check_failure', '')}" for rank, error in lost.items()}
        failure = str(self._failure) if self._failure else None
        return root_cause(heartbeats, reported, failure, self._timeout, time.monotonic())
