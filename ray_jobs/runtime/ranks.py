"""Numbers the workers by where Ray put them, and chooses the GPUs that each sees."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple


class Location(NamedTuple):
    """Where one worker runs."""

    address: str
    node_id: str
    gpu: str  # its entry in CUDA_VISIBLE_DEVICES, or "" for a CPU worker
    process: int


def in_rank_order(locations: Sequence[Location]) -> list[int]:
    """The indices of the locations, so ordered that a node's workers are neighbours, in the order of their GPUs."""

    def place(index: int) -> tuple[str, str, int, str]:
        address, node_id, gpu, _ = locations[index]
        return address, node_id, len(gpu), gpu

    return sorted(range(len(locations)), key=place)


def visible_gpus(locations: Sequence[Location]) -> list[list[str]]:
    """For each worker, the GPUs of all the workers on its node. NCCL must see those to reach them directly."""
    on_node = defaultdict[str, list[str]](list)
    for location in locations:
        on_node[location.node_id] += [location.gpu] if location.gpu else []
    return [on_node[location.node_id] for location in locations]
