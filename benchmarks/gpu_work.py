"""python -m benchmarks.gpu_work [--json]: the operators, waits and bytes of a `base` step and of a search on an H100.

It needs no GPU. The step is Worker.step with the real optimizer; only DeepSpeed's wrapper is left out, which on one
worker adds no operator. Times are estimates from the constants below.
"""

import json
import os
import sys
from collections import Counter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.counting import as_on_an_h100
from m2scale.artifacts.checkpoint import Progress
from m2scale.config import Config
from m2scale.data.prepared import BUCKET_LENGTHS
from m2scale.data.sentences import Sentences
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.grouped import GroupedNetwork
from m2scale.model.specs import build_module
from m2scale.parallel.bundles import longest_chain
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.muon import layer_matrices
from m2scale.parallel.optimizer import ModuleOptimizer
from m2scale.parallel.plan import Plan
from m2scale.search.beam import Search
from m2scale.tasks.task import Batch
from m2scale.training.meter import Meter

VOCABULARY = 16004
_FLOPS, _BYTES, _LEAST_KERNEL, _HOST_PER_OPERATOR = 600e12, 2.6e12, 2e-6, 15e-6  # reached a second; seconds
_SEARCHED_SENTENCES, _SEARCHED_LENGTH = 655, 24  # a full batch on a GPU


def hub_plan(languages: int, **train: Any) -> Plan:
    """The defaults, for English and some others."""
    others = [f"q{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(languages - 1)]
    config = Config.model_validate({"run_dir": "x", "data": {"train": [{"file": "x.tsv"}]}, "train": train})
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

    def __init__(self, modules: dict[Any, Any], plan: Plan) -> None:
        self.keys = list(modules)
        self.flat = FlatParameters(modules, first=[m for module in modules.values() for m in layer_matrices(module)])
        self.flat.bind(torch.bfloat16)
        self._optimizer = ModuleOptimizer(self.flat, plan.config.train, 0, lambda shard: shard)

    def step(self, learning_rate: float, loss_scale: float) -> None:
        self._optimizer.param_groups[0]["lr"], self.flat.vector.grad = learning_rate, self.flat.gradient
        self._optimizer.step()
        self.flat.refresh()


def count_step(languages: int) -> Counter[str]:
    """Count one step. Each all-reduce is counted as with several workers: a copy to the device and one back."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # or DeepSpeed prints a warning as it is imported
    from m2scale.training.worker import Worker

    plan, worker = hub_plan(languages), Worker.__new__(Worker)
    network, batches = _network(plan), generated_batches(plan, np.random.default_rng(0))
    bundles = plan.bundles(plan.place([""]))
    engines = [_Engine({key: network.modules[key] for key in each.keys}, plan) for each in bundles]
    comm = SimpleNamespace(all_reduce=lambda values: (values.to("meta").cpu(), values)[1])
    parts = {"plan": plan, "config": plan.config, "network": network, "engines": engines, "comm": comm}
    vars(worker).update(parts, progress=Progress(), translator=None, _fp16=None)
    with as_on_an_h100() as count:
        worker.step(batches, Meter())
        comm.all_reduce(torch.zeros(1))  # the loop's question whether to stop
    return count.totals + Counter(tokens=sum(batch.target_tokens for batch in batches.values()))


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


def _figures(totals: Any, name: object) -> dict[str, float]:
    device = totals["operators"] * _LEAST_KERNEL + totals["flops"] / _FLOPS + totals["bytes"] / _BYTES
    figures = {
        "operators": totals["operators"],
        "copies": totals["copies"],
        "waits": totals["waits"],
        "gigabytes": totals["bytes"] / 1e9,
        "estimated_device_ms": 1000 * device,
        "estimated_host_ms": 1000 * _HOST_PER_OPERATOR * (totals["operators"] + totals["copies"]),
    } | ({"target_tokens": totals["tokens"]} if "tokens" in totals else {})
    return {f"{key}_{name}": round(value, 2) for key, value in figures.items()}


def measure() -> dict[str, float]:
    large = hub_plan(100, batches_per_step=512)
    figures = _figures(count_step(4), 4) | _figures(count_step(12), 12) | _figures(count_search(), "search")
    return figures | {"reduction_chain": longest_chain(large.bundles(large.place([""] * 256)))}


if __name__ == "__main__":
    found = measure()
    print(json.dumps(found) if "--json" in sys.argv else "\n".join(f"{key}: {value:,}" for key, value in found.items()))
