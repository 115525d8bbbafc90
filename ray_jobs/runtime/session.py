"""Joins the user's Ray cluster, or starts a private one that stays on loopback and ends with the command."""

import logging
import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self, TypeVar
from unittest.mock import patch

import psutil

from m2scale import storage
from m2scale.config import schema
from m2scale.errors import RunError, UserError, brief
from ray_jobs.runtime import cluster_address
from ray_jobs.runtime.gpus import VISIBLE, claim_gpus, local_gpus

log = logging.getLogger(__name__)

T = TypeVar("T")

_PRIVATE_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes 127.0.0.1 the node's address; read when Ray is imported
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder to itself
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_prestart_worker_first_driver": "0",  # or Ray starts a Python process for each core, needed or not
    # Nothing reads these without a dashboard, and on a small machine they take a share of the workers' cores.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_NICENESS = "RAY_worker_niceness"  # at Ray's default of 15, one busy process takes nearly all of a worker's core
# A private Ray needs no autoscaler, log forwarder or API server, and each takes a second to import. The last would
# also query cloud metadata addresses. ray.init has no switch for them, and the start fails if a name is ever missing.
_UNNEEDED_SERVICES = ("start_monitor", "start_log_monitor", "start_api_server")
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, however many clusters that starts
_OBJECT_STORE_BYTES = 200 << 20  # data goes through files, not through Ray


def ray_options(resources: dict[str, float]) -> dict[str, Any]:
    others = {name: amount for name, amount in resources.items() if name not in ("CPU", "GPU")}
    return {"num_cpus": resources.get("CPU", 1), "num_gpus": resources.get("GPU", 0), "resources": others}


class Session:
    """A connection to Ray, made at its first use, so that a command with nothing to do never starts Ray."""

    def __init__(self, cluster: schema.Cluster) -> None:
        self.cluster, self.address = cluster, cluster_address(cluster.address)
        self._cleanup, self._closing = ExitStack(), threading.Event()
        self._connection: Future[Any] | None = None
        self.max_gpus = cluster.workers  # that a private Ray takes
        self._gpu_index: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._closing.set()
            with self._thread, self._cleanup:  # Ray's processes die with the thread that started them, so it ends last
                self._thread.submit(self._closing.clear).result()
            self._connection = None

    @property
    def is_private(self) -> bool:
        return self.address is None

    @property
    def cpus_per_worker(self) -> int:
        shared_cores = max(1, len(os.sched_getaffinity(0)) // self.cluster.workers)
        return self.cluster.cpus_per_worker or (shared_cores if self.is_private else 1)

    def use_device(self, device: str) -> str:
        """Reserve the named device. Returns its name on a worker, which sees only the GPU that it is given."""
        kind, _, index = device.partition(":")
        if index and not (self.is_private and self.cluster.workers == 1 and index.isdecimal()):
            raise UserError(
                f"--device {device} names one GPU of this machine. For a cluster or several workers, use cuda."
            )
        self._gpu_index = int(index) if index else None
        return kind

    def start_soon(self) -> Future[Any]:
        """Begin to connect, on the session's own thread."""
        if self._connection is None:
            log.info("Starting Ray." if self.is_private else "Joining the Ray cluster.")
            if self.is_private:
                os.environ.update(_PRIVATE_SETTINGS, RAY_AUTH_TOKEN=_TOKEN)
                os.environ.setdefault(_NICENESS, "0")
                os.environ.setdefault("TRITON_CACHE_DIR", str(storage.cache_folder() / "triton"))  # and not in ~
            import ray  # on this thread, since two that import the same libraries at once can see them half loaded

            self._thread = ThreadPoolExecutor(1, "ray-session")
            self._connection = self._thread.submit(self._start_private if self.is_private else self._join, ray)
        return self._connection

    def start(self) -> Any:
        """The `ray` module, connected."""
        ray = self.start_soon().result()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # Ray's C++ code installs its own
        return ray

    def in_background(self, job: Callable[["Session", Callable[[], bool]], T]) -> Future[T]:
        """Run `job(session, cancelled)` on the session's thread once it is connected. Closing cancels it."""
        self.start_soon()
        return self._thread.submit(job, self, self._closing.is_set)

    def run_tasks(self, jobs: Sequence[Callable[[], T]], resources: dict[str, float] | None = None) -> list[T]:
        ray, resources = self.start(), resources or {}
        task = ray.remote(**ray_options(resources))(_call)
        try:
            return ray.get([task.remote(job) for job in jobs])
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError | OSError):
                raise error.cause from None
            raise

    def _join(self, ray: Any) -> Any:
        self._cleanup.callback(ray.shutdown)
        try:
            environment = {"env_vars": {_NICENESS: os.environ.get(_NICENESS, "0")}}
            ray.init(self.address, runtime_env=environment, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"Cannot join the Ray cluster at {self.address}; check cluster.address. {error}") from None
        return ray

    def _start_private(self, ray: Any) -> Any:
        self._cleanup.callback(ray.shutdown, wait_for_processes=True)  # should the start fail halfway
        cpus = max(len(os.sched_getaffinity(0)), self.cluster.workers * self.cpus_per_worker)
        # Each of Ray's idle processes wakes 100 times a second. They inherit this, and then interrupt no worker.
        with suppress(OSError):  # some sandboxes have only the default policy
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        earlier_children = set(psutil.Process().children())
        gpus = [] if self.cluster.device == "cpu" else local_gpus()
        gpus = self._cleanup.enter_context(claim_gpus(gpus, self.cluster.workers, self.max_gpus, self._gpu_index))
        skipped: dict[str, Any] = dict.fromkeys(_UNNEEDED_SERVICES, lambda *_, **__: None)
        with _as_run_error(), _visible_gpus(gpus), patch.multiple(ray._private.node.Node, **skipped):
            ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=len(gpus),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
            )
        self._cleanup.callback(_end_cluster, ray, set(psutil.Process().children()) - earlier_children)
        return ray


@contextmanager
def _visible_gpus(gpus: list[str]) -> Iterator[None]:
    """Set CUDA_VISIBLE_DEVICES for the processes that Ray starts."""
    before = os.environ.get(VISIBLE)
    os.environ.update({VISIBLE: ",".join(gpus)} if gpus else {})
    try:
        yield
    finally:
        os.environ.pop(VISIBLE, None)
        os.environ.update({} if before is None else {VISIBLE: before})


@contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises a bare Exception when its own processes are slow to start
        raise RunError(f"Ray did not start; if the machine is busy, run the command again. {brief(error)}") from None


def _end_cluster(ray: Any, daemons: set[psutil.Process]) -> None:
    """Shut Ray down and kill its leftovers. An actor that was already exiting can otherwise hang for ever."""
    workers = []
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            workers += daemon.children(recursive=True)
    ray.shutdown(wait_for_processes=True)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


def _call(job: Callable[[], T]) -> T:
    return job()
