"""Which batches make step n. It depends on the tasks and their weights, never on the workers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from m2scale.data.order import RandomMix, WeightedRoundRobin, derive_seed
from m2scale.model.keys import ModuleKey
from m2scale.tasks.task import Task

_SNAP = 0.15  # how far, in slots, a slot's edge may move so as not to cut through a language


@dataclass(frozen=True)
class Slot:
    """A position in the step. It gives one batch a step, from tasks that take turns."""

    tasks: list[Task]
    sampler: WeightedRoundRobin | RandomMix

    def task_at(self, step: int) -> Task:
        return self.tasks[self.sampler.member_at(step)]


class Schedule:
    """Assigns tasks to slots. With a `mix_seed`, each slot picks translation or denoising at random."""

    def __init__(
        self,
        weights: Mapping[Task, float],
        hubs: Collection[str],
        slot_count: int | None = None,
        mix_seed: int | None = None,
    ) -> None:
        self.hubs = frozenset(hubs)
        language_keys = _language_keys(weights, self.hubs)
        self.tasks = sorted(
            weights,
            key=lambda task: (language_keys[task], task.kind == "denoising", task.source not in hubs, task.name),
        )
        translating = [task for task in self.tasks if task.kind != "denoising"]
        denoising = [task for task in self.tasks if task.kind == "denoising"]
        if mix_seed is None or not (translating and denoising):
            cut = _cut_into_slots(self.tasks, weights, language_keys, slot_count or len(self.tasks))
            self.slots = [Slot(*each) for each in cut]
        else:
            count = slot_count or len(translating)
            sides = (_cut_into_slots(side, weights, language_keys, count) for side in (translating, denoising))
            self.slots = [
                Slot(first + second, RandomMix(first_sampler, second_sampler, derive_seed(mix_seed, "toss", number)))
                for number, ((first, first_sampler), (second, second_sampler)) in enumerate(zip(*sides, strict=True))
            ]
        self._positions: dict[Task, list[tuple[int, int]]] = defaultdict(list)  # (slot, index in its tasks)
        for number, slot in enumerate(self.slots):
            for member, task in enumerate(slot.tasks):
                self._positions[task].append((number, member))

    def batch_number(self, step: int, slot: int) -> int:
        """How many batches the slot's task has had before this one. Steps count from 0."""
        earlier = 0
        for number, member in self._positions[self.slots[slot].task_at(step)]:
            earlier += self.slots[number].sampler.turns_before(step + (number < slot), member)
        return earlier

    def batches_per_step(self, task: Task) -> float:
        return sum(self.slots[number].sampler.share(member) for number, member in self._positions[task])

    def never_idle(self) -> set[ModuleKey]:
        """The modules that are trained in every step."""
        return {key for slot in self.slots for key in frozenset.intersection(*(task.trained for task in slot.tasks))}

    def trained_at(self, step: int) -> set[ModuleKey]:
        return {key for slot in self.slots for key in slot.task_at(step).trained}


def _cut_into_slots(
    tasks: list[Task], weights: Mapping[Task, float], language_keys: Mapping[Task, int], slot_count: int
) -> Iterator[tuple[list[Task], WeightedRoundRobin]]:
    """Lay the tasks end to end, each as long as its weight, and cut the line into slots of equal length."""
    edges = np.cumsum([0, *(weights[task] for task in tasks)]) / sum(weights[task] for task in tasks) * slot_count
    cuts = np.arange(slot_count + 1, dtype=float)
    language_edges = edges[np.unique([language_keys[task] for task in tasks], return_index=True)[1]]
    if len(language_edges) > slot_count:
        nearest = np.array([language_edges[np.abs(language_edges - cut).argmin()] for cut in cuts[1:-1]])
        cuts[1:-1] = np.where(np.abs(nearest - cuts[1:-1]) <= _SNAP, nearest, cuts[1:-1])
    for number in range(slot_count):
        overlaps = np.diff(np.clip(edges, cuts[number], cuts[number + 1]))
        members = np.flatnonzero(overlaps > 1e-6 * np.minimum(1, np.diff(edges)))
        # The offset staggers the slots, so that a step mixes the kinds of task.
        yield [tasks[i] for i in members], WeightedRoundRobin(list(overlaps[members]), offset=number)


def _language_keys(tasks: Collection[Task], hubs: frozenset[str]) -> dict[Task, int]:
    """A sort key for each task, such that tasks with close keys share their non-hub languages.

    It interleaves the bits of the two languages' ranks (Z-order). A run of all-pairs tasks is then a square tile of
    the language grid, so each of W workers needs about 1/√W of the languages.
    """
    languages = sorted({code for task in tasks for code in (task.source, task.target)} - hubs)
    spread = {code: _spread_bits(rank) for rank, code in enumerate(languages, start=1)}
    language_keys = {}
    for task in tasks:
        ranks = [spread[code] for code in (task.source, task.target) if code not in hubs] or [0]
        language_keys[task] = 2 * min(ranks) + max(ranks)
    return language_keys


def _spread_bits(number: int) -> int:
    """Put a zero before each bit: 0b111 becomes 0b10101."""
    return sum((number >> bit & 1) << 2 * bit for bit in range(number.bit_length()))
