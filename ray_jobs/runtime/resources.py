"""What each worker asks Ray for, and how many workers the cluster can give."""

import logging
import time
from collections.abc import Callable
from typing import Any

from m2scale.config import schema
from m2scale.errors import UserError
from ray_jobs.runtime.session import Session

log = logging.getLogger(__name__)

_SECONDS_BEFORE_SOME = 300
_SECONDS_BEFORE_FEWER = 10  # how long to hope for all workers when fewer would do


def require_local_gpus(cluster: schema.Cluster) -> None:
    """A private Ray has this machine's GPUs and will never get more, so there is nothing to wait for."""
    if cluster.device == "cpu":
        return
    import torch

    gpus = torch.cuda.device_count()
    if (gpus or cluster.device == "cuda" or cluster.accelerator_type) and cluster.workers > gpus:
        raise UserError(
            f"cluster.workers is {cluster.workers}, each with a GPU, but this machine has {gpus} GPUs. "
            "Lower cluster.workers, or set cluster.device=cpu."
        )


def worker_resources(session: Session, cpus: int | None = None) -> dict[str, float]:
    """`cpus` stands in for the session's default, which gives one job all of a private Ray's cores."""
    cluster = session.cluster
    resources = {"CPU": float(cluster.cpus_per_worker or cpus or session.cpus_per_worker)}
    wants_gpu = cluster.device == "cuda" or (cluster.device == "auto" and cluster.accelerator_type is not None)
    if wants_gpu or (cluster.device == "auto" and session.start().cluster_resources().get("GPU", 0) > 0):
        resources["GPU"] = 1.0
    if cluster.accelerator_type and "GPU" in resources:
        resources[f"accelerator_type:{cluster.accelerator_type}"] = 0.001  # Ray's way to ask for a kind of node
    return resources


def wait_for_workers(session: Session, resources: dict[str, float], cancelled: Callable[[], bool]) -> int:
    """How many workers can start now; 0 if cancelled. Trying to reserve them also tells an autoscaler what to add."""
    ray, cluster = session.start(), session.cluster
    fewest, wanted, started = cluster.min_workers or cluster.workers, cluster.workers, time.monotonic()
    need = f"{fewest} workers with {', '.join(f'{amount:g} {name}' for name, amount in resources.items())} each"
    announced = False
    while True:
        group = ray.util.placement_group([resources] * wanted)
        try:
            for _ in range(_SECONDS_BEFORE_FEWER):
                if group.wait(1):
                    return wanted
                if cancelled():
                    return 0
                if not announced and time.monotonic() - started > min(3, cluster.wait):
                    log.info("Waiting up to %g seconds (cluster.wait) for %s.", cluster.wait, need)
                    announced = True
                if time.monotonic() - started > cluster.wait:
                    break
        finally:
            ray.util.remove_placement_group(group)
        possible = min(room_for(session, resources), cluster.workers)
        if fewest <= possible < wanted:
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
        self._asked, self._is_granted = 0.0, False

    def ask(self) -> None:
        """Only once the run's own workers are placed, or these would take their room."""
        self._groups, self._asked = [self._ray.util.placement_group([each]) for each in self._wanted], time.monotonic()

    def is_granted(self) -> bool:
        """All of them; or some, after a while, so that nodes which come one by one do not cost a restart each."""
        placed = [self._ray.util.placement_group_table(group)["state"] == "CREATED" for group in self._groups]
        is_late = time.monotonic() - self._asked > _SECONDS_BEFORE_SOME
        self._is_granted |= any(placed) and (all(placed) or is_late)
        return self._is_granted

    def release(self) -> None:
        while self._groups:
            self._ray.util.remove_placement_group(self._groups.pop())


def room_for(session: Session, resources: dict[str, float]) -> int:
    from ray._private.state import available_resources_per_node  # the public total hides how it is spread over nodes

    session.start()
    nodes = available_resources_per_node().values()
    return sum(min(int(free.get(name, 0) / amount) for name, amount in resources.items()) for free in nodes)


def device_kind(device: str) -> Any:
    kind = device.partition(":")[0]
    if kind not in ("auto", "cpu", "cuda"):
        raise UserError(f"'{device}' is not a device. Use auto, cpu or cuda.")
    return kind
