"""The workers' part of `m2scale check`."""

import time
from typing import Any

import torch
import torch.distributed as dist

from m2scale.config import Config
from m2scale.config.presets import SIZES
from m2scale.kernels import compiler
from m2scale.kernels.hardware import device_name
from m2scale.model.network import Network
from m2scale.parallel.communicator import Communicator
from m2scale.parallel.plan import Plan
from m2scale.training.events import CheckResult, Monitor
from m2scale.training.gradients import accumulate_gradients
from m2scale.training.initialization import initial_module
from m2scale.training.loader import BatchLoader
from m2scale.training.meter import Meter
from m2scale.training.worker import Worker

_SUMMED_VALUES, _SUMS = 1 << 23, 3
_TOLERANCE = 0.01  # of a module's gradient norm
_TRIAL_TOKENS = 256
_WARMUP_STEPS, _MAX_STEPS, _TIMED_SECONDS = 2, 30, 20


def run_checks(plan: Plan, deepspeed_settings: dict[str, Any], comm: Communicator, node: str, monitor: Monitor) -> None:
    def report(finding: CheckResult) -> None:
        if comm.rank == 0:
            monitor.report(finding)

    report(_collectives(comm))
    report(_gradient_equivalence(plan, deepspeed_settings, comm, node))
    worker = Worker(plan, deepspeed_settings, comm, node)
    report(_kernels(worker))
    report(_speed(worker))


def _collectives(comm: Communicator) -> CheckResult:
    values, seconds, is_right = torch.empty(_SUMMED_VALUES, device=comm.device), [], True
    for _ in range(_SUMS):
        values.fill_(comm.rank + 1)
        comm.all_gather(None)
        start = time.perf_counter()
        dist.all_reduce(values)
        is_right &= bool(values[-1] == comm.size * (comm.size + 1) / 2)
        seconds.append(time.perf_counter() - start)
        is_right &= bool((values == values[-1]).all())
    if not all(comm.all_gather(is_right)):
        return CheckResult("collectives", False, f"a sum over the workers by {dist.get_backend()} came out wrong")
    if comm.size == 1:
        return CheckResult("collectives", True, f"{dist.get_backend()} works; one worker has no bandwidth to measure")
    rate = values.nbytes / min(seconds) / 1e9
    text = f"{dist.get_backend()} sums {rate:.2f} GB a second over {comm.size} workers"
    return CheckResult("collectives", True, text, {"gigabytes_per_second": rate})


def _gradient_equivalence(plan: Plan, deepspeed_settings: dict[str, Any], comm: Communicator, node: str) -> CheckResult:
    """Compare one distributed step with one plain process, using a model small enough for one worker to hold."""
    settings = plan.config.model_dump()
    settings["model"] |= SIZES["tiny"] | {"dropout": 0.0}
    settings["train"] |= {"precision": "fp32", "batch_tokens": _TRIAL_TOKENS}
    settings["tasks"] |= {"adversarial": 0.0}  # like online back-translation, it chooses text by near-ties
    tiny = Plan(Config.model_validate(settings), plan.coverage, plan.manifest)
    worker = Worker(tiny, deepspeed_settings, comm, node)
    batches = BatchLoader(tiny, worker.placement.slots[comm.rank]).batches(0)
    by_rank = comm.all_gather([worker.prepared(batch) for batch in batches.values()])
    worker.step(batches, Meter())
    norms, gap = worker.gradient_norms(), 0.0
    if comm.rank == 0:
        all_batches = [batch for worker_batches in by_rank for batch in worker_batches]
        keys = {key for batch in all_batches for key in batch.task.modules}
        plain = Network(tiny.config.model, {key: initial_module(key, tiny.config, worker.manifest) for key in keys})
        scale = 1 / sum(batch.target_tokens for batch in all_batches)
        accumulate_gradients(plain, all_batches, tiny.config.train, scale)
        for key in tiny.schedule.trained_at(0):
            gradients = [p.grad for p in plain.modules[key].parameters() if p.grad is not None]
            expected = torch.nn.utils.get_total_norm(gradients)
            gap = max(gap, abs(norms.get(key, 0.0) / float(expected) - 1))
    text = f"each module's gradient norm on {comm.size} workers is within {gap:.1e} of one plain process's"
    return CheckResult("workers", gap < _TOLERANCE, text, {"difference": gap})


def _kernels(worker: Worker) -> CheckResult:
    on_cpu, name = worker.comm.device.type == "cpu", device_name(worker.comm.device)
    local = list(worker.kernel_faults)
    if on_cpu and not compiler.library():
        local.append("The C++ kernels are not built, so slower ones run.")
    by_rank = worker.comm.all_gather(local)
    faults = [f"Worker {rank}: {fault}" for rank, found in enumerate(by_rank) for fault in found]
    sound = f"the tuned ones run on every worker ({', '.join(sorted(set(worker.comm.all_gather(name))))})"
    return CheckResult("kernels", not faults or on_cpu, " ".join(faults[:8]) or sound)


def _speed(worker: Worker) -> CheckResult:
    feed = worker.batches_from(0)
    for _ in range(_WARMUP_STEPS):
        worker.step(next(feed), Meter())
    meter, start, is_over = Meter(), time.perf_counter(), False
    while not is_over:
        worker.step(next(feed), meter)
        is_late = torch.tensor(time.perf_counter() - start > _TIMED_SECONDS)
        is_over = meter.steps == _MAX_STEPS or bool(worker.comm.all_reduce(is_late))
    seconds = time.perf_counter() - start
    figures = {
        "tokens_per_second": meter.tokens.total() / seconds,
        "run_seconds": seconds / meter.steps * worker.config.train.steps,
    }
    text = f"{meter.steps - meter.skipped} of {meter.steps} in {worker.precision} were finite"
    return CheckResult("steps", meter.skipped < meter.steps, text, figures)
