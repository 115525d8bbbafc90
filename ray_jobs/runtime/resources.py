"""What each worker asks Ray for, and how many workers the cluster can give."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from m2scale.config import schema
from m2scale.errors import UserError
from ray_jobs.runtime.gpus import local_gpus
from ray_jobs.runtime.session import Session

if TYPE_CHECKING:
    from ray_jobs.runtime.worker_group import WorkerGroup

log = logging.getLogger(__name__)

_PARTIAL_SCALE_UP_SECONDS = 300
_FULL_GROUP_SECONDS = 10  # how long to wait for all workers when fewer would do


def require_local_gpus(cluster: schema.Cluster) -> None:
    """Refuse more GPU workers than this machine has GPUs, since a private Ray never gets more."""
    if cluster.device == "cpu":
        return
    gpus = len(local_gpus())
    if (gpus or cluster.device == "cuda" or cluster.accelerator_type) and cluster.workers > gpus:
        raise UserError(
            f"cluster.workers is {cluster.workers}, each with a GPU, but this machine has {gpus} GPUs. "
            "Lower cluster.workers, or set cluster.device=cpu."
        )


def worker_resources(session: Session, cpus: int | None = None) -> dict[str, float]:
    """What each worker reserves. `cpus` replaces the default, which gives one job all of a private Ray's cores."""
    cluster = session.cluster
    resources = {"CPU": float(cluster.cpus_per_worker or cpus or session.cpus_per_worker)}
    wants_gpu = cluster.device == "cuda" or (cluster.device == "auto" and cluster.accelerator_type is not None)
    if wants_gpu or (cluster.device == "auto" and session.start().cluster_resources().get("GPU", 0) > 0):
        resources["GPU"] = 1.0
    if cluster.accelerator_type and "GPU" in resources:
        resources[f"accelerator_type:{cluster.accelerator_type}"] = 0.001  # Ray's way to ask for a kind of node
    return resources


def start_workers(session: Session, cancelled: Callable[[], bool]) -> "WorkerGroup | None":
    """Start as many training workers as the config wants and the cluster has room for. None if cancelled."""
    resources = worker_resources(session)
    reservation = _reserve(session, resources, cancelled)
    from ray_jobs.runtime.worker_group import WorkerGroup  # it imports Ray, which the session must set up first

    return WorkerGroup(reservation, resources, cancelled) if reservation else None


def wait_for_workers(session: Session, resources: dict[str, float], cancelled: Callable[[], bool]) -> int:
    """How many workers can start now; 0 if cancelled."""
    if not (reservation := _reserve(session, resources, cancelled)):
        return 0
    count = reservation.bundle_count
    session.start().util.remove_placement_group(reservation)
    return count


def _reserve(session: Session, resources: dict[str, float], cancelled: Callable[[], bool]) -> Any:
    """A placement group with a bundle for each worker, or None if cancelled. Asking tells an autoscaler what to add."""
    ray, cluster = session.start(), session.cluster
    minimum, wanted, started = cluster.min_workers or cluster.workers, cluster.workers, time.monotonic()
    need = f"{minimum} workers with {', '.join(f'{amount:g} {name}' for name, amount in resources.items())} each"
    announced = False
    while True:
        group = ray.util.placement_group([resources] * wanted)
        with ExitStack() as unless_placed:
            unless_placed.callback(ray.util.remove_placement_group, group)
            for _ in range(_FULL_GROUP_SECONDS):
                if group.wait(1):
                    unless_placed.pop_all()
                    return group
                if cancelled():
                    return None
                if not announced and time.monotonic() - started > min(3, cluster.wait):
                    log.info("Waiting up to %g seconds (cluster.wait) for %s.", cluster.wait, need)
                    announced = True
                if time.monotonic() - started > cluster.wait:
                    break
        possible = min(free_capacity(session, resources), cluster.workers)
        if minimum <= possible < wanted:
            wanted = possible
        elif time.monotonic() - started > cluster.wait:
            raise UserError(
                f"After {cluster.wait:g} seconds the cluster still has no room for {need}, only for {possible}. "
                "Add nodes, lower cluster.workers or cluster.min_workers, or raise cluster.wait."
            )


class ScaleUpRequest:
    """Keeps asking an autoscaler for the workers that a run lacks."""

    def __init__(self, session: Session, resources: dict[str, float], missing: int) -> None:
        self._ray, self._wanted, self._groups = session.start(), [resources] * missing, list[Any]()
        self._submitted, self._is_granted = 0.0, False

    def submit(self) -> None:
        """Request the missing workers. Call it once the run's own are placed, or these would take their resources."""
        self._groups, self._submitted = (
            [self._ray.util.placement_group([each]) for each in self._wanted],
            time.monotonic(),
        )

    def is_granted(self) -> bool:
        """Whether all have been placed, or some after a while: nodes that come one by one must not each restart it."""
        placed = [self._ray.util.placement_group_table(group)["state"] == "CREATED" for group in self._groups]
        is_late = time.monotonic() - self._submitted > _PARTIAL_SCALE_UP_SECONDS
        self._is_granted |= any(placed) and (all(placed) or is_late)
        return self._is_granted

    def release(self) -> None:
        while self._groups:
            self._ray.util.remove_placement_group(self._groups.pop())


def free_capacity(session: Session, resources: dict[str, float]) -> int:
    """How many workers with these resources the cluster could start now."""
    from ray._private.state import available_resources_per_node  # the public total hides how it is spread over nodes

    session.start()
    nodes = available_resources_per_node().values()
    return sum(min(int(free.get(name, 0) / amount) for name, amount in resources.items()) for free in nodes)


def device_kind(device: str) -> Any:
    kind = device.partition(":")[0]
    if kind not in ("auto", "cpu", "cuda"):
        raise UserError(f"'{device}' is not a device. Use auto, cpu or cuda.")
    return kind
