"""Which worker runs each slot, and so which modules it holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from m2scale.errors import UserError
from m2scale.model.keys import ModuleKey
from m2scale.parallel.schedule import Schedule

_SPLIT_ABOVE = 1.1  # a language is spread over several workers when it carries this much of one worker's share

Slots = list[int]


@dataclass(frozen=True)
class Placement:
    slots: list[Slots]  # by worker
    holders: dict[ModuleKey, tuple[int, ...]]  # each module's replica set, in the global order

    @classmethod
    def of(cls, schedule: Schedule, slots: list[Slots]) -> "Placement":
        holders = defaultdict(list)
        for worker, worker_slots in enumerate(slots):
            for key in _modules(schedule, worker_slots):
                holders[key].append(worker)
        return cls(slots, {key: tuple(holders[key]) for key in sorted(holders)})

    def modules_of(self, worker: int) -> list[ModuleKey]:
        return [key for key, workers in self.holders.items() if worker in workers]


def place(
    schedule: Schedule,
    work: Sequence[float],
    nodes: Sequence[str],
    fits: Callable[[Collection[ModuleKey]], bool] = lambda modules: True,
) -> Placement:
    """Balance the slots' expected work over workers, one for each entry of `nodes`, keeping languages whole."""
    workers = len(nodes)
    if workers > len(work):
        raise UserError(
            f"cluster.workers is {workers}, but a step has only {len(work)} batches, so some workers would be idle. "
            "Lower cluster.workers, or raise train.batches_per_step."
        )

    def load(slots: Slots) -> float:
        return sum(work[slot] for slot in slots)

    share = sum(work) / workers
    pieces = [piece for group in _linked_slots(schedule) for piece in _cut(group, work, share)]
    while len(pieces) < workers:
        largest = max((piece for piece in pieces if len(piece) > 1), key=load)
        pieces.remove(largest)
        pieces += [largest[: len(largest) // 2], largest[len(largest) // 2 :]]

    assigned: list[Slots] = [[] for _ in nodes]
    held: list[set[ModuleKey]] = [set() for _ in nodes]
    loads = np.zeros(workers)
    pending = sorted(pieces, key=lambda piece: (load(piece), -piece[0]))
    while pending:
        piece = pending.pop()
        modules = _modules(schedule, piece)
        worker = next((int(w) for w in np.argsort(loads, kind="stable") if fits(held[w] | modules)), None)
        if worker is not None:
            assigned[worker] += piece
            held[worker] |= modules
            loads[worker] += load(piece)
        elif len(piece) > 1:
            pending += [piece[: len(piece) // 2], piece[len(piece) // 2 :]]
        else:
            raise UserError(
                f"The modules do not fit in cluster.memory_gb on {workers} workers. "
                "Add workers, lower train.micro_batch_tokens, or use a smaller model."
            )
    return Placement.of(schedule, _colocate(schedule, sorted(map(sorted, assigned)), nodes))


def _modules(schedule: Schedule, slots: Slots) -> set[ModuleKey]:
    return {key for slot in slots for task in schedule.slots[slot].tasks for key in task.modules}


def _languages(schedule: Schedule, slots: Slots) -> set[str]:
    return {key.owner for key in _modules(schedule, slots)} - schedule.hubs - {""}


def _connected_groups(members: Sequence[Collection[str]]) -> list[list[int]]:
    """Groups of members that share a language, directly or through others."""
    first_with: dict[str, int] = {}
    links = [(member, first_with.setdefault(code, member)) for member, codes in enumerate(members) for code in codes]
    graph = coo_array((np.ones(len(links)), np.array(links, int).reshape(-1, 2).T), (len(members), len(members)))
    groups = defaultdict(list)
    for member, group in enumerate(connected_components(graph, directed=False)[1]):
        groups[group].append(member)
    return list(groups.values())


def _linked_slots(schedule: Schedule) -> list[Slots]:
    return _connected_groups([_languages(schedule, [slot]) for slot in range(len(schedule.slots))])


def _cut(slots: Slots, work: Sequence[float], share: float) -> list[Slots]:
    """Split a group of slots into runs of about one worker's share of the work, and a remainder."""
    loads = np.array([work[slot] for slot in slots])
    if loads.sum() <= _SPLIT_ABOVE * share:
        return [slots]
    runs = defaultdict(list)
    for slot, middle in zip(slots, loads.cumsum() - loads / 2, strict=True):
        runs[int(middle / share)].append(slot)
    return list(runs.values())


def _colocate(schedule: Schedule, assigned: list[Slots], nodes: Sequence[str]) -> list[Slots]:
    """Reorder the workers' assignments so that those which share a language are on one node, if it has room."""
    free = Counter(nodes)
    by_node: dict[str, list[Slots]] = defaultdict(list)
    for group in sorted(_connected_groups([_languages(schedule, slots) for slots in assigned]), key=len, reverse=True):
        while group:
            with_room = [node for node in free if free[node] >= len(group)]
            node = min(with_room, key=free.__getitem__) if with_room else max(free, key=free.__getitem__)
            taken, group = group[: free[node]], group[free[node] :]
            by_node[node] += [assigned[member] for member in taken]
            free[node] -= len(taken)
    return [by_node[node].pop(0) for node in nodes]
