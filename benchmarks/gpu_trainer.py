"""python -m benchmarks.gpu_trainer KIND CONFIG DEVICE: one training loop of benchmarks.gpu.

It sets up and warms up, prints a line, and is timed once a line comes back. Then it prints its figures as JSON.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch

from benchmarks import trainers
from benchmarks.generated import plan_of
from m2scale.kernels.hardware import choose_device
from m2scale.training.loader import BatchLoader

_WARMUP_STEPS, _ROUNDS, _ROUND_SECONDS, _PROFILED_STEPS, _LISTED_KERNELS = 3, 3, 1.0, 3, 25
_OPERATIONS_PER_MULTIPLY_ADD = 6  # two in the forward pass, and four in the backward pass


class Waiting:
    """The time for which the host has waited at a step's one copy from the device."""

    def __init__(self, synchronize: Callable[[], None]) -> None:
        self.seconds, self._synchronize, self._to_list = 0.0, synchronize, torch.Tensor.tolist

    def to_list(self, tensor: torch.Tensor) -> Any:
        if not tensor.is_cpu:
            started = time.perf_counter()
            self._synchronize()
            self.seconds += time.perf_counter() - started
        return self._to_list(tensor)


def profile(run: Callable[[], int]) -> dict[str, float]:
    """The device's milliseconds a step: in all, and for each of the costliest kernels."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(_PROFILED_STEPS):
            run()
        torch.cuda.synchronize()
    times = sorted(
        ((each.device_time_total / 1000 / _PROFILED_STEPS, each.key) for each in trace.key_averages()), reverse=True
    )
    listed = {f"{n + 1}. {name[:100]}": round(ms, 2) for n, (ms, name) in enumerate(times[:_LISTED_KERNELS])}
    return {"all": round(sum(ms for ms, _ in times), 1)} | listed


def main(kind: str, config_file: str, device_name: str) -> None:
    on_gpu, plan = device_name == "cuda", plan_of(config_file)
    device, synchronize = (
        choose_device("cuda:0" if on_gpu else "cpu"),
        torch.cuda.synchronize if on_gpu else lambda: None,
    )
    step, waiting = getattr(trainers, kind)(plan, device), Waiting(synchronize)
    loader = BatchLoader(plan, range(len(plan.schedule.slots))).from_step(0, on_gpu)

    def run() -> int:
        step(batches := next(loader))
        return sum(batch.target_tokens for batch in batches.values())

    def timed_round() -> tuple[float, float, float]:
        """Target tokens a second, and a step's milliseconds: in all, and of the host's own work."""
        started, waiting.seconds, tokens = time.perf_counter(), 0.0, []
        while time.perf_counter() - started < _ROUND_SECONDS:
            tokens.append(run())
        busy = time.perf_counter() - started - waiting.seconds
        synchronize()
        seconds = time.perf_counter() - started
        return sum(tokens) / seconds, 1000 * seconds / len(tokens), 1000 * busy / len(tokens)

    for _ in range(_WARMUP_STEPS):
        run()
    torch.cuda.empty_cache()
    input("ready\n")
    for _ in range(_WARMUP_STEPS):  # they use up the batches that were built meanwhile, and fill the allocator's cache
        run()
    with patch.object(torch.Tensor, "tolist", lambda tensor: waiting.to_list(tensor)):
        speeds, step_ms, host_ms = zip(*(timed_round() for _ in range(_ROUNDS)), strict=True)
    figures: dict[str, Any] = {"median": statistics.median(speeds), "low": min(speeds), "high": max(speeds)}
    figures |= {"step_ms": statistics.median(step_ms), "host_ms": statistics.median(host_ms)}
    figures["teraflops"] = _OPERATIONS_PER_MULTIPLY_ADD * sum(plan.slot_multiply_adds) / figures["step_ms"] / 1e9
    figures["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
    figures = {name: round(value, 1) for name, value in figures.items()}
    print(json.dumps(figures | ({"profile": profile(run)} if on_gpu and kind == "with_deepspeed" else {})))
    loader.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
