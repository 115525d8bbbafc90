"""Builds a worker's batches for each step."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np

from m2scale.data.order import derive_seed
from m2scale.parallel.plan import Plan
from m2scale.tasks.task import Batch, BatchGroup, Task, batch_of


class BatchLoader:
    """Loads the batches of some slots, and opens only the shards that their tasks read."""

    def __init__(self, plan: Plan, slots: Sequence[int]) -> None:
        assert plan.manifest is not None
        self._config, self._schedule, self._slots = plan.config, plan.schedule, slots
        self._streams = {task: plan.stream(task) for slot in slots for task in plan.schedule.slots[slot].tasks}
        self._vocabulary = cache(plan.manifest.vocabulary)
        self._groups: dict[Task, BatchGroup] = {}  # each task's newest

    def batches(self, step: int) -> dict[int, Batch]:
        """The step's batch for each slot. It is a pure function of the seed, the step, the config and the data."""
        slots, number = self._schedule.slots, self._schedule.batch_number
        return {slot: self._batch(slots[slot].task_at(step), number(step, slot)) for slot in self._slots}

    def from_step(self, first: int) -> Iterator[dict[int, Batch]]:
        """Yield each step's batches, prefetching the next step's on a thread."""
        with ThreadPoolExecutor(1) as builder:
            upcoming = builder.submit(self.batches, first)
            for step in count(first + 1):
                ready, upcoming = upcoming, builder.submit(self.batches, step)
                yield ready.result()

    def _batch(self, task: Task, number: int) -> Batch:
        if (size := task.needs.group_size) == 1:
            return self._build(task, number)
        first, group = number - number % size, self._groups.get(task)
        if not group or group.batches[0].number != first:
            self._groups[task] = group = BatchGroup([self._build(task, n) for n in range(first, first + size)])
        return replace(group.batches[number - first], group=group)

    def _build(self, task: Task, number: int) -> Batch:
        random = np.random.default_rng(derive_seed(self._config.seed, task.name, number))
        rows, corpora = self._streams[task].batch_with_corpora(number)
        batch = replace(batch_of(task, rows, self._config.model), corpora=corpora, number=number)
        for transform in task.transforms:
            batch = transform(batch, random, self._vocabulary)
        return batch
