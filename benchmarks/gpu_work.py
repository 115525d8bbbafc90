"""python -m benchmarks.gpu_work [--json]: the operators, waits and bytes of a `base` step and of a search on an H100.

It needs no GPU. The step is Worker.step with the real optimizer; only DeepSpeed's wrapper is left out, which on one
worker adds no operator. The device's time is an estimate from the constants below. The host's is measured on this
machine, with real batches of generated text, plus a constant for each launch.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton

from benchmarks import generated
from benchmarks.counting import Memory, as_on_an_h100, gpu_path
from benchmarks.replay import Recording, replayed_seconds
from m2scale.artifacts.checkpoint import Progress
from m2scale.config import Config
from m2scale.data.prepared import BUCKET_LENGTHS
from m2scale.data.sentences import Sentences
from m2scale.inference.gpu_memory import batches_that_fit
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.grouped import GroupedNetwork
from m2scale.model.specs import build_module
from m2scale.parallel.bundles import longest_chain
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.memory import RUNTIME_BYTES
from m2scale.parallel.muon import layer_matrices
from m2scale.parallel.optimizer import ModuleOptimizer
from m2scale.parallel.plan import Plan
from m2scale.search.beam import Search, length_limits
from m2scale.tasks.task import Batch
from m2scale.training.loader import BatchLoader
from m2scale.training.meter import Meter

VOCABULARY = 16004
_FLOPS, _BYTES, _LEAST_KERNEL = 600e12, 2.6e12, 2e-6  # reached a second; seconds
_HOST_SECONDS = {"calls": 2e-6, "operators": 4e-6, "triton": 12e-6}  # that each is taken to cost on a GPU
_MICRO_BATCH_TOKENS, _WARMUP_STEPS, _TIMED_STEPS = 1 << 18, 1, 5
_SMALL_CARD = 15 << 30
_SEARCHED_SENTENCES, _SEARCHED_LENGTH = 655, 24  # a full batch on a GPU


def hub_plan(languages: int, preset: str = "base", **train: Any) -> Plan:
    """The defaults, for English and some others."""
    others = generated.language_codes(languages)[1:]
    settings = {"run_dir": "x", "data": {"train": [{"file": "x.tsv"}]}, "model": {"preset": preset}, "train": train}
    config = Config.model_validate(settings)
    directions = sorted(pair for code in others for pair in (Direction("en", code), Direction(code, "en")))
    return Plan(config, Coverage(["en"], directions, ["en", *others]))


def generated_batches(plan: Plan, random: np.random.Generator) -> dict[int, Batch]:
    """Random batches, each from one length bucket as in training. A token's sentence has about 27 tokens."""
    batches = {}
    for number, slot in enumerate(plan.schedule.slots):
        task = slot.task_at(0)
        tokens = plan.config.train.batch_tokens * (plan.config.tasks.denoise_size if task.kind == "denoising" else 1)
        longest = BUCKET_LENGTHS[np.searchsorted(BUCKET_LENGTHS, np.clip(random.lognormal(3.3, 0.5), 5, 120))]
        sides = np.ceil((longest - 1) * random.uniform(0.75, 1, (2, int(tokens // longest)))).astype(np.int64)
        batches[number] = Batch(
            task, *(Sentences(random.integers(4, 16000, lengths.sum()), lengths) for lengths in sides)
        )
    return batches


def _network(plan: Plan) -> GroupedNetwork:
    sizes = dict.fromkeys(plan.coverage.languages, VOCABULARY)
    with torch.device("meta"):
        modules = {key: build_module(key, plan.config.model, sizes) for key in plan.parameters}
    return GroupedNetwork(plan.config.model, modules)


class _Engine:
    replicas = 1

    def __init__(self, modules: dict[Any, Any], plan: Plan, dtype: torch.dtype) -> None:
        self.keys = list(modules)
        self.flat = FlatParameters(modules, first=[m for module in modules.values() for m in layer_matrices(module)])
        self.flat.bind(dtype)
        self._optimizer = ModuleOptimizer(self.flat, plan.config.train, 0, lambda shard: shard)

    def step(self, learning_rate: float, loss_scale: float) -> None:
        self._optimizer.param_groups[0]["lr"], self.flat.vector.grad = learning_rate, self.flat.gradient
        self._optimizer.step()
        self.flat.refresh()


def _worker(plan: Plan, dtype: torch.dtype = torch.bfloat16) -> Any:
    """One on the meta device. Each all-reduce counts as with several workers: a copy to the device and one back."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # or DeepSpeed prints a warning as it is imported
    from m2scale.training.worker import Worker

    worker, network = Worker.__new__(Worker), _network(plan)
    bundles = plan.bundles(plan.place([""]))
    engines = [_Engine({key: network.modules[key] for key in each.keys}, plan, dtype) for each in bundles]
    comm = SimpleNamespace(all_reduce=lambda values: (values.to("meta").cpu(), values)[1])
    parts = {"plan": plan, "config": plan.config, "network": network, "engines": engines, "comm": comm}
    vars(worker).update(parts, progress=Progress(), translator=None, _fp16=None, micro_batch_tokens=_MICRO_BATCH_TOKENS)
    return worker


def count_step(languages: int) -> Counter[str]:
    worker = _worker(plan := hub_plan(languages))
    batches = generated_batches(plan, np.random.default_rng(0))
    with as_on_an_h100() as count:
        worker.step(batches, Meter())
        worker.comm.all_reduce(torch.zeros(1))  # the loop's question whether to stop
    return count.totals + Counter(tokens=sum(batch.target_tokens for batch in batches.values()))


def _step_seconds(worker: Any, batches: dict[int, Batch]) -> float:
    step = partial(worker.step, batches, Meter())
    with as_on_an_h100():
        step()  # fills the caches, so that the next two passes run the same operators
    with as_on_an_h100() as count, Recording() as recording:
        step()
    with gpu_path(), patch.object(triton.JITFunction, "run", lambda *_, **__: None):
        python = replayed_seconds(step, recording)
    return python + sum(count.totals[name] * seconds for name, seconds in _HOST_SECONDS.items())


def host_milliseconds(languages: int) -> dict[str, float]:
    """A step's median CPU time in the training process, batches included; and what the loader's processes take."""
    with tempfile.TemporaryDirectory() as scratch:
        generated.write_text(Path(scratch))
        settings = {"model": {"preset": "base"}, "train": {"batch_tokens": 4096}}
        plan = generated.plan_of(generated.write_config(Path(scratch), "base", languages, settings))
        worker, loader, host, loading = _worker(plan), BatchLoader(plan, range(len(plan.schedule.slots))), [], []
        with closing(loader.from_step(0, for_gpu=True)) as upcoming:
            for step in range(_WARMUP_STEPS + _TIMED_STEPS):
                started = time.process_time()
                batches = next(upcoming)
                arrived = time.process_time()
                loader.batches(step)
                loading.append(time.process_time() - arrived)
                host.append(arrived - started + _step_seconds(worker, batches))
    times = {"host": host, "loader": loading}
    return {
        f"{name}_ms_{languages}": round(1000 * statistics.median(x[_WARMUP_STEPS:]), 1) for name, x in times.items()
    }


def count_search() -> dict[str, float]:
    """The counts for one step of a search with beam 4."""
    network, lengths = _network(hub_plan(2)), np.full(_SEARCHED_SENTENCES, _SEARCHED_LENGTH)
    for module in network.modules.values():
        module.bfloat16()
    with network.evaluating():
        generator = network.generator("en", SimpleNamespace(banned_ids=[0]))
        with as_on_an_h100():
            (memory,) = network.encode(["qaa"], [Sentences(np.full(lengths.sum(), 5), lengths)])
        with as_on_an_h100() as count:
            generator.generate(memory, lengths, Search(beam=4))
    return {name: total / (_SEARCHED_LENGTH + 1) for name, total in count.totals.items()}


def small_card_peaks() -> dict[str, float]:
    """The peak GiB on a 15 GiB card in fp32: of the largest of 200 `base` steps, and of `big` searching short lines."""
    plan, random = hub_plan(12), np.random.default_rng(0)
    steps = (generated_batches(plan, random) for _ in range(200))
    batches = max(steps, key=lambda step: sum(batch.sizes.sum() for batch in step.values()))
    with as_on_an_h100(training := Memory()):
        worker = _worker(plan, torch.float32)
        worker.micro_batch_tokens = plan.micro_batch_tokens(plan.parameters, None, _SMALL_CARD, 4)
        for _ in range(2):  # the first makes the optimizer's state
            worker.step(batches, Meter())
    with as_on_an_h100(searching := Memory()):
        network, lengths = _network(hub_plan(2, "big")), np.full(4096, 4)
        sizes = VOCABULARY, 4, _SMALL_CARD - RUNTIME_BYTES - searching.live
        lengths = lengths[batches_that_fit(lengths.tolist(), 4, network.model_config, *sizes)[0]]
        with network.evaluating():
            (memory,) = network.encode(["qaa"], [text := Sentences(np.full(lengths.sum(), 5), lengths)])
            network.generator("en", SimpleNamespace(banned_ids=[0])).generate(
                memory, length_limits(text), Search(beam=4)
            )
    peaks = {"training": training.peak, "search": searching.peak}
    return {f"peak_gib_{name}": round((peak + RUNTIME_BYTES) / 2**30, 1) for name, peak in peaks.items()}


def _figures(totals: Any, name: object) -> dict[str, float]:
    device = totals["operators"] * _LEAST_KERNEL + totals["flops"] / _FLOPS + totals["bytes"] / _BYTES
    figures = {
        "operators": totals["operators"],
        "copies": totals["copies"],
        "waits": totals["waits"],
        "gigabytes": totals["bytes"] / 1e9,
        "gigaflops": totals["flops"] / 1e9,
        "attention_gigaflops": totals["attention_flops"] / 1e9,
        "estimated_device_ms": 1000 * device,
    } | ({"target_tokens": totals["tokens"]} if "tokens" in totals else {})
    return {f"{key}_{name}": round(value, 2) for key, value in figures.items()}


def counts() -> dict[str, float]:
    large = hub_plan(100, batches_per_step=512)
    figures = _figures(count_step(4), 4) | _figures(count_step(12), 12) | _figures(count_search(), "search")
    return figures | {"reduction_chain": longest_chain(large.bundles(large.place([""] * 256)))}


if __name__ == "__main__":
    found = counts() | small_card_peaks() | host_milliseconds(12)
    print(json.dumps(found) if "--json" in sys.argv else "\n".join(f"{key}: {value:,}" for key, value in found.items()))
