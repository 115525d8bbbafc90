"""A worker's batches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count

import numpy as np

from m2scale.data.order import derive_seed
from m2scale.parallel.plan import Plan
from m2scale.tasks.task import Batch


class Feed:
    """It opens only the shards of its own slots' tasks."""

    def __init__(self, plan: Plan, slots: Sequence[int]) -> None:
        assert plan.manifest is not None
        self._config, self._schedule, self._slots = plan.config, plan.schedule, slots
        self._streams = {task: plan.stream(task) for slot in slots for task in plan.schedule.slots[slot].tasks}
        self._vocabulary = cache(plan.manifest.vocabulary)

    def batches(self, step: int) -> dict[int, Batch]:
        """By slot. A pure function of the seed, the step, the config and the data."""
        batches = {}
        for slot in self._slots:
            task, number = self._schedule.slots[slot].task_at(step), self._schedule.batch_number(step, slot)
            random = np.random.default_rng(derive_seed(self._config.seed, task.name, number))
            rows, corpora = self._streams[task].batch_with_corpora(number)
            batches[slot] = Batch(task, rows[task.columns[0]], rows[task.columns[1]], corpora=corpora)
            for transform in task.transforms:
                batches[slot] = transform(batches[slot], random, self._vocabulary)
        return batches

    def from_step(self, first: int) -> Iterator[dict[int, Batch]]:
        """Each step's batches, built while the step before runs."""
        with ThreadPoolExecutor(1) as builder:
            upcoming = builder.submit(self.batches, first)
            for step in count(first + 1):
                ready, upcoming = upcoming, builder.submit(self.batches, step)
                yield ready.result()
