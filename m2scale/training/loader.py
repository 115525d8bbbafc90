"""Builds a worker's batches for each step."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np

from m2scale.data.order import derive_seed
from m2scale.parallel.plan import Plan
from m2scale.tasks.task import Batch, BatchGroup, Task, Vocabularies, batch_of
from m2scale.training.loader_process import in_processes

_GPU_PROCESSES = 3  # one takes about as long to build a step of the base model as an H100 should take to train on it


class BatchLoader:
    """Loads the batches of some slots, and opens only the shards that their tasks read."""

    def __init__(self, plan: Plan, slots: Sequence[int]) -> None:
        assert plan.manifest is not None
        self._config, self._schedule, self._slots = plan.config, plan.schedule, slots
        self._streams = {task: plan.stream(task) for slot in slots for task in plan.schedule.slots[slot].tasks}
        self._manifest = plan.manifest
        self._groups: dict[Task, BatchGroup] = {}  # each task's newest

    def batches(self, step: int) -> dict[int, Batch]:
        """The step's batch for each slot. It is a pure function of the seed, the step, the config and the data."""
        return {slot: self._batch(*self._turn(step, slot)) for slot in self._slots}

    def from_step(self, first: int, for_gpu: bool = False) -> Generator[dict[int, Batch], None, None]:
        """Yield each step's batches. Later ones are built meanwhile: on a thread or, for a GPU, in other processes."""
        if for_gpu:
            for step, contents in enumerate(in_processes(self._contents, first, _GPU_PROCESSES), first):
                yield {
                    slot: Batch(self._schedule.slots[slot].task_at(step), **contents[slot])
                    if slot in contents
                    else self._batch(*self._turn(step, slot))
                    for slot in self._slots
                }
        with ThreadPoolExecutor(1) as builder:
            upcoming = builder.submit(self.batches, first)
            for step in count(first + 1):
                ready, upcoming = upcoming, builder.submit(self.batches, step)
                yield ready.result()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_vocabulary"} | {"_groups": {}}

    @cached_property
    def _vocabulary(self) -> Vocabularies:
        return cache(self._manifest.vocabulary)

    def _turn(self, step: int, slot: int) -> tuple[Task, int]:
        return self._schedule.slots[slot].task_at(step), self._schedule.batch_number(step, slot)

    def _contents(self, step: int) -> dict[int, dict[str, Any]]:
        """The fields of each batch but its task. Batches in a group share state between steps, and so are left out."""
        turns = {slot: self._turn(step, slot) for slot in self._slots}
        built = {
            slot: self._build(task, number) for slot, (task, number) in turns.items() if task.needs.group_size == 1
        }
        return {slot: {name: x for name, x in vars(batch).items() if name != "task"} for slot, batch in built.items()}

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
