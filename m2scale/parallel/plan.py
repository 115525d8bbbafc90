"""From a config to a schedule and a placement, with estimates of what each worker will need."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config
from m2scale.data.order import derive_seed
from m2scale.data.prepared import Manifest
from m2scale.data.stream import Stream
from m2scale.data.vocabulary import SPECIAL_TOKENS
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import BRIDGE, ModuleKey, key_of, with_changed_stacks
from m2scale.model.specs import spec_for
from m2scale.parallel.bundles import Bundle, bundle, longest_chain
from m2scale.parallel.memory import (
    CPU_TOKENS,
    FROZEN_BYTES,
    RUNTIME_BYTES,
    activation_bytes,
    tokens_that_fit,
    trained_bytes,
)
from m2scale.parallel.placement import Placement, place
from m2scale.parallel.presets import deepspeed_settings, zero_of
from m2scale.parallel.schedule import Schedule
from m2scale.tasks.choice import build_tasks
from m2scale.tasks.task import TargetEncoding, Task

_ASSUMED_GPU_BYTES = 80 << 30  # unless cluster.memory_gb says otherwise
_CHECKPOINT_BYTES = 12  # for a trained parameter: its value and two moments
_WORTH_A_WARNING = 2  # times the traffic of the modules that must be replicated
_SAMPLED_STEPS = 120
ASSUMED_ROW_TOKENS = 20  # without a manifest
_ASSUMED_BATCH_FILL = 0.9
_SEARCH_COST = 0.7  # of greedy search, against training on the same batch
# A forward pass is a third of the work.
_TARGET_ENCODING_COST = {TargetEncoding.NONE: 0, TargetEncoding.FIXED: 1 / 3, TargetEncoding.LEARNING: 1}


class Plan:
    """The schedule and costs of a run. Without a manifest, it assumes full vocabularies and equal corpora."""

    def __init__(self, config: Config, coverage: Coverage, manifest: Manifest | None = None) -> None:
        self.config, self.coverage, self.manifest = config, coverage, manifest
        self._zero, tasks = zero_of(deepspeed_settings(config)), build_tasks(coverage, config)
        self.trained = {key for task in tasks for key in task.trained}
        full = dict.fromkeys(coverage.languages, config.vocab.size + SPECIAL_TOKENS)
        if config.model.imported and not manifest:
            base = starting_model(config)
            full |= {code: len(base.vocabulary(code)) for code in full if code in base.index.vocabularies}
        if pack := config.model.pack:
            full = {code: tokens + pack.new_pieces for code, tokens in pack.base_tokens.items()}
            full |= {pack.target: config.vocab.size + SPECIAL_TOKENS} if pack.target else {}
        sizes = manifest.vocabulary_sizes if manifest else full
        self.parameters = {key: spec_for(key, config.model, sizes).parameters for task in tasks for key in task.modules}
        # An import's frozen modules are too large to copy, so they are read from it, and no checkpoint holds them.
        self.borrowed = self.parameters.keys() - self.trained if config.model.imported else set()
        mix_seed = config.seed if config.tasks.pick == "random" else None
        self.schedule = Schedule(self._weights(tasks), coverage.hubs, config.train.batches_per_step, mix_seed)

    def stream(self, task: Task) -> Stream:
        assert self.manifest is not None
        weights = [corpus.weight for corpus in self.config.data.train]
        seed = derive_seed(self.config.seed, task.name)
        tokens = round(self._batch_share(task) * self.config.train.batch_tokens)
        shards = self.manifest.train[task.view]
        return Stream(self.manifest.store, shards, weights, tokens, seed, self.config.model.context_offsets)

    def place(self, nodes: Sequence[str]) -> Placement:
        if limit := self.config.cluster.memory_gb:
            return place(self.schedule, self._slot_work, nodes, lambda held: self.memory(held) <= limit * 2**30)
        return place(self.schedule, self._slot_work, nodes)

    @property
    def work(self) -> float:
        """What the whole training costs: its forward multiply-adds or, without a manifest, its full batches."""
        if self.manifest:
            return self.config.train.steps * sum(self._slot_work)
        batches = sum(self._batch_share(task) * self.schedule.batches_per_step(task) for task in self.schedule.tasks)
        return self.config.train.steps * batches

    def epochs(self, task: Task) -> float:
        """How often the whole training reads the task's rows. It needs a manifest."""
        return self.schedule.batches_per_step(task) * self.config.train.steps / self._epoch_batches[task]

    @cached_property
    def slot_multiply_adds(self) -> list[float]:
        """For each slot, the multiply-adds in the forward pass of its mean batch."""
        return self._by_slot({task: self._batch_work(task) for task in self.schedule.tasks})

    def sentence_multiply_adds(self, beam: int) -> float:
        """Those of translating a mean sentence of the parallel text, with this many hypotheses."""
        costs = []
        for task in self.schedule.tasks:
            if task.kind == "translation":
                (rows, source, target), _ = self._size(task)
                encoding, decoding = self._forward_work(task, rows, source, target)
                costs.append((encoding + beam * decoding) / rows)
        return sum(costs) / max(1, len(costs))

    def bundles(self, placement: Placement) -> list[Bundle]:
        trained = {key: workers for key, workers in placement.holders.items() if key in self.trained}
        return bundle(trained, self.schedule.never_idle())

    def memory(
        self,
        held: Collection[ModuleKey],
        slots: int | None = None,
        value_bytes: int = 4,
        holders: Mapping[ModuleKey, Sequence[int]] | None = None,
    ) -> int:
        """Peak bytes of a worker that holds these modules and runs this many slots; on its GPU, if it has one."""
        config, on_gpu = self.config, self.config.cluster.device == "cuda"
        gpu_bytes = (config.cluster.memory_gb or 0) * 2**30 or _ASSUMED_GPU_BYTES
        limit = self.micro_batch_tokens(held, holders, gpu_bytes if on_gpu else None, value_bytes)
        tokens = min(limit, (slots or len(self.schedule.slots)) * config.train.batch_tokens)
        activations = tokens * activation_bytes(config.model, value_bytes)
        return int(RUNTIME_BYTES + self._held_bytes(held, holders, on_gpu) + activations)

    def micro_batch_tokens(
        self,
        held: Collection[ModuleKey],
        holders: Mapping[ModuleKey, Sequence[int]] | None,
        gpu_bytes: float | None,
        value_bytes: int,
    ) -> int:
        """Sized by a GPU's total memory, not its free memory, so that a resumed run splits its batches as before."""
        if self.config.train.micro_batch_tokens != "auto":
            return self.config.train.micro_batch_tokens
        if gpu_bytes is None:
            return CPU_TOKENS
        token_bytes = activation_bytes(self.config.model, value_bytes) * self._most_passes
        return tokens_that_fit(gpu_bytes, self._held_bytes(held, holders, True), token_bytes)

    def summary(self, placement: Placement, precision: str) -> dict[str, Any]:
        value_bytes = 4 if precision == "fp32" else 2
        steps_trained = Counter(key for step in range(_SAMPLED_STEPS) for key in self.schedule.trained_at(step))
        replicated = [key for key, workers in placement.holders.items() if len(workers) > 1]
        traffic = {key: 4 * self.parameters[key] * steps_trained[key] / _SAMPLED_STEPS for key in replicated}
        workers = []
        for worker, slots in enumerate(placement.slots):
            held = placement.modules_of(worker)
            work = sum(self._slot_work[slot] for slot in slots)
            workers.append(
                {
                    "languages": sorted({code for key in held for code in key.languages(self.config.model)}),
                    "parameters": sum(self.parameters[key] for key in held),
                    "load": round(work / sum(self._slot_work) * len(placement.slots), 4),
                    "slots": len(slots),
                    "memory_bytes": self.memory(held, len(slots), value_bytes, placement.holders),
                }
            )
        trained = sum(self.parameters[key] for key in self.trained)
        copied = self.parameters.keys() - self.trained - self.borrowed
        return {
            "steps": self.config.train.steps,
            "parameters": sum(self.parameters.values()),
            "trained_parameters": trained,
            "checkpoint_bytes": _CHECKPOINT_BYTES * trained + 4 * sum(self.parameters[key] for key in copied),
            "sync_bytes_per_step": round(sum(traffic.values())),
            "reduction_chain": longest_chain(self.bundles(placement)),
            "precision": precision,
            "prepared": self.manifest is not None,
            "replicated": [str(key) for key in replicated],
            "warnings": self._traffic_warnings(traffic, len(workers)),
            "workers": workers,
            "tasks": {task.name: self._task_summary(task) for task in self.schedule.tasks},
        }

    def _held_bytes(
        self, held: Collection[ModuleKey], holders: Mapping[ModuleKey, Sequence[int]] | None, on_gpu: bool
    ) -> float:
        """The bytes of these modules' weights, gradients and optimizer state."""
        return sum(
            self.parameters[key] * trained_bytes(self._zero, len(holders[key]) if holders else 1, on_gpu)
            if key in self.trained
            else self.parameters[key] * FROZEN_BYTES
            for key in held
        )

    @cached_property
    def _most_passes(self) -> float:
        """How many times a plain translation's activations a task keeps, at most. Each side is about half."""
        needs = [task.needs for task in self.schedule.tasks]
        return 1 + max(each.decodings + (each.target_encoding == TargetEncoding.LEARNING) for each in needs) / 2

    def _batch_share(self, task: Task) -> float:
        """The size of the task's batches, as a share of train.batch_tokens."""
        return self.config.tasks.denoise_size if task.kind == "denoising" else 1

    def _traffic_warnings(self, traffic: Mapping[ModuleKey, float], workers: int) -> list[str]:
        """Warn if much more is all-reduced than the bridge and the hubs, which alone must be replicated."""
        needed = sum(size for key, size in traffic.items() if key.owner in ("", *self.coverage.hubs))
        total, tasks = sum(traffic.values()), self.config.tasks
        if total <= _WORTH_A_WARNING * needed or workers >= len(self.coverage.languages):
            return []
        causes = {
            "train.batches_per_step (leave it out, or raise it)": self.config.train.batches_per_step,
            "tasks.temperature": tasks.temperature,
            "tasks.directions": tasks.directions != "hub",
            "tasks.online": tasks.online != "none",
            "back-translated data": self.coverage.synthetic,
            "model.groups": self.config.model.groups,
        }
        named = ", ".join(name for name, applies in causes.items() if applies) or "the corpora's weights"
        return [
            f"Languages are spread over several workers, so a step reduces {total / 1e6:,.0f} MB, where the bridge "
            f"and the hubs need {needed / 1e6:,.0f}. It comes from {named}."
        ]

    def _task_summary(self, task: Task) -> dict[str, float | None]:
        rate = self.schedule.batches_per_step(task)
        epochs = round(self.epochs(task), 2) if self.manifest else None
        return {"batches_per_step": round(rate, 4), "epochs": epochs}

    def _weights(self, tasks: list[Task]) -> dict[Task, float]:
        settings, weights = self.config.tasks, {task: self._weight(task) for task in tasks}
        real = sum(weight for task, weight in weights.items() if task.kind == "translation")
        synthetic = sum(weight for task, weight in weights.items() if task.is_synthetic)
        for task in tasks:
            if task.kind == "denoising":
                weights[task] *= settings.denoise_weight
            elif task.is_synthetic and settings.synthetic_ratio and real:
                weights[task] *= settings.synthetic_ratio * real / synthetic
        return weights

    def _weight(self, task: Task) -> float:
        """The mean weight of the task's rows, times rows^(1/temperature)."""
        if self.manifest is None:
            return 1.0
        shards, temperature = self.manifest.train[task.view], self.config.tasks.temperature
        rows = sum(shard.rows for shard in shards)
        mean_weight = sum(shard.rows * self.config.data.train[shard.corpus].weight for shard in shards) / rows
        return mean_weight * (rows ** (1 / temperature) if temperature else 1)

    @cached_property
    def _epoch_batches(self) -> dict[Task, int]:
        return {task: self.stream(task).batches_per_epoch for task in self.schedule.tasks}

    @cached_property
    def _slot_work(self) -> list[float]:
        """What placement balances. Without a manifest, all batches count the same."""
        return self.slot_multiply_adds if self.manifest else self._by_slot(dict.fromkeys(self.schedule.tasks, 1.0))

    def _by_slot(self, work: Mapping[Task, float]) -> list[float]:
        slots = self.schedule.slots
        return [sum(work[task] * slot.sampler.share(i) for i, task in enumerate(slot.tasks)) for slot in slots]

    def _batch_work(self, task: Task) -> float:
        """Multiply-adds in the forward pass of a mean batch."""
        needs, (size, batches) = task.needs, self._size(task)
        encoding, decoding = self._forward_work(task, *size)
        learning = encoding * (1 + _TARGET_ENCODING_COST[needs.target_encoding]) + decoding * (1 + needs.decodings)
        return learning * (1 + _SEARCH_COST * needs.searches) / batches

    def _forward_work(self, task: Task, rows: float, source: float, target: float) -> tuple[float, float]:
        """The multiply-adds of encoding and of decoding so many rows, source tokens and target tokens."""
        model, kept = self.config.model, math.prod(transform.source_share for transform in task.transforms)
        bridge_rows = rows * model.bridge.fixed_length or source * kept
        encoding = source * kept * self._stack_size("encoder", task.source)
        encoding += bridge_rows * self.parameters.get(BRIDGE, 0)
        projection = self.parameters[key_of("embedding", task.target, model)] if model.tie_output else 0
        return encoding, target * (self._stack_size("decoder", task.target) + projection)

    def _stack_size(self, kind: str, language: str) -> int:
        model = self.config.model
        return sum(self.parameters[key] for key in with_changed_stacks([key_of(kind, language, model)], model))

    def _size(self, task: Task) -> tuple[tuple[float, float, float], int]:
        """The rows, source tokens and target tokens of an epoch, and its batches. Without a manifest, of one batch."""
        if self.manifest is None:
            tokens = _ASSUMED_BATCH_FILL * self._batch_share(task) * self.config.train.batch_tokens
            return (tokens / ASSUMED_ROW_TOKENS, tokens, tokens), 1
        shards = self.manifest.train[task.view]
        rows = sum(shard.rows for shard in shards)
        source, target = (sum(shard.tokens[code] for shard in shards) + rows for code in task.columns)
        return (rows, source, target), self._epoch_batches[task]
