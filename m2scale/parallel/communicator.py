"""One worker's handle on torch.distributed: its rank, the process groups and the collectives."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from m2scale.kernels.hardware import require_support

_NCCL_GRACE_SECONDS = 60  # its watchdog kills a worker that waits, so the driver must name the slow one first
K = TypeVar("K")
T = TypeVar("T")


class Communicator:
    def __init__(self, store: dist.Store, rank: int, size: int, device: torch.device, timeout: float) -> None:
        self.rank, self.size, self.device = rank, size, device
        self.collective_count = 0  # in a hang, the worker with the fewest is the one that the others wait for
        self._timeout = timedelta(seconds=timeout + _NCCL_GRACE_SECONDS * (device.type == "cuda"))
        self._groups: dict[tuple[int, ...], Any] = {}
        if device.type == "cuda":
            require_support(device)
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=self._timeout)

    def form_groups(self, replica_sets: Iterable[tuple[int, ...]]) -> None:
        """Every worker creates every group, in one order, as torch.distributed requires."""
        for ranks in sorted({*replica_sets, *((rank,) for rank in range(self.size))} - set(self._groups)):
            self._groups[ranks] = dist.new_group(list(ranks), timeout=self._timeout)

    def group(self, ranks: tuple[int, ...]) -> Any:
        return self._groups[ranks]

    def all_reduce(self, values: Tensor) -> Tensor:
        """The sum over all workers of values on the CPU."""
        self.collective_count += 1
        if self.size == 1:
            return values.double()
        values = values.to(self.device, torch.float64)
        dist.all_reduce(values)
        return values.cpu()

    def all_gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        self.collective_count += 1
        values = [value] * self.size
        dist.all_gather_object(values, value)
        return values

    def all_gather_dict(self, local: dict[K, T]) -> dict[K, T]:
        """The union of every worker's entries, sorted by key."""
        return dict(sorted(item for entries in self.all_gather(local) for item in entries.items()))

    def broadcast(self, value: T, sender: int) -> T:
        self.collective_count += 1
        values = [value]
        dist.broadcast_object_list(values, sender)
        return values[0]
