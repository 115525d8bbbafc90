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
_WARMUP_STEPS, _MOST_STEPS, _TIMED_SECONDS = 2, 30, 20


def run_checks(plan: Plan, deepspeed_settings: dict[str, Any], comm: Communicator, node: str, monitor: Monitor) -> None:
    def report(finding: CheckResult) -> None:
        if comm.rank == 0:
            monitor.report(finding)

    report(_collectives(comm))
    report(_many_against_one(plan, deepspeed_settings, comm, node))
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


def _many_against_one(plan: Plan, deepspeed_settings: dict[str, Any], comm: Communicator, node: str) -> CheckResult:
    """The config's tasks and placement with a tiny model, which one worker can hold whole."""
    settings = plan.config.model_dump()
    settings["model"] |= SIZES["tiny"] | {"dropout": 0.0}
    settings["train"] |= {"precision": "fp32", "batch_tokens": _TRIAL_TOKENS}
    settings["tasks"] |= {"adversarial": 0.0}  # like online back-translation, it chooses text by near-ties
    tiny = Plan(Config.model_validate(settings), plan.coverage, plan.manifest)
    worker = Worker(tiny, deepspeed_settings, comm, node)
    batches = BatchLoader(tiny, worker.placement.slots[comm.rank]).batches(0)
    everyones = comm.all_gather([worker.prepared(batch) for batch in batches.values()])
    worker.step(batches, Meter())
    norms, gap = worker.gradient_norms(), 0.0
    if comm.rank == 0:
        together = [batch for own in everyones for batch in own]
        keys = {key for batch in together for key in batch.task.modules}
        plain = Network(tiny.config.model, {key: initial_module(key, tiny.config, worker.manifest) for key in keys})
        accumulate_gradients(plain, together, tiny.config.train, 1 / sum(batch.target_tokens for batch in together))
        for key in tiny.schedule.trained_at(0):
            expected = torch.nn.utils.get_total_norm(
                [p.grad for p in plain.modules[key].parameters() if p.grad is not None]
            )
            gap = max(gap, abs(norms.get(key, 0.0) / float(expected) - 1))
    text = f"each module's gradient norm on {comm.size} workers is within {gap:.1e} of one plain process's"
    return CheckResult("workers", gap < _TOLERANCE, text, {"difference": gap})


def _kernels(worker: Worker) -> CheckResult:
    on_cpu, name = worker.comm.device.type == "cpu", device_name(worker.comm.device)
    own = worker.kernel_faults + ["The C++ kernels are not built, so slower ones run."] * (
        on_cpu and not compiler.library()
    )
    faults = [f"Worker {rank}: {fault}" for rank, theirs in enumerate(worker.comm.all_gather(own)) for fault in theirs]
    sound = f"the tuned ones run on every worker ({', '.join(sorted(set(worker.comm.all_gather(name))))})"
    return CheckResult("kernels", not faults or on_cpu, " ".join(faults[:8]) or sound)


def _speed(worker: Worker) -> CheckResult:
    feed = BatchLoader(worker.plan, worker.placement.slots[worker.comm.rank]).from_step(0)
    for _ in range(_WARMUP_STEPS):
        worker.step(next(feed), Meter())
    meter, start, is_over = Meter(), time.perf_counter(), False
    while not is_over:
        worker.step(next(feed), meter)
        is_over = meter.steps == _MOST_STEPS or bool(
            worker.comm.all_reduce(torch.tensor(time.perf_counter() - start > _TIMED_SECONDS))
        )
    seconds = time.perf_counter() - start
    figures = {
        "tokens_per_second": meter.tokens.total() / seconds,
        "run_seconds": seconds / meter.steps * worker.config.train.steps,
    }
    return CheckResult(
        "steps",
        meter.skipped < meter.steps,
        f"{meter.steps - meter.skipped} of {meter.steps} in {worker.precision} were finite",
        figures,
    )
