"""Accumulates losses, tokens and timings over the steps between two log records."""

import resource
import time
from collections import Counter

import torch


class Meter:
    def __init__(self) -> None:
        self.losses: dict[str, float] = {}
        self.tokens: Counter[str] = Counter()
        self.terms: dict[str, tuple[float, int]] = {}  # on this worker, with the tokens of the batches that had each
        self.steps = self.skipped = self.synced_bytes = 0
        self.busy_seconds = 0.0
        self._start = time.perf_counter()

    def add(self, task: str, loss: float, tokens: int) -> None:
        self.losses[task] = self.losses.get(task, 0.0) + loss
        self.tokens[task] += tokens

    def add_terms(self, losses: dict[str, float], tokens: int) -> None:
        for name, loss in losses.items():
            total, counted = self.terms.get(name, (0.0, 0))
            self.terms[name] = total + loss, counted + tokens

    def metrics(self) -> dict[str, float]:
        metrics = {f"loss/{task}": loss / self.tokens[task] for task, loss in self.losses.items()}
        if self.losses:
            metrics["loss"] = sum(self.losses.values()) / self.tokens.total()
        speed = self.tokens.total() / (time.perf_counter() - self._start)
        return metrics | {"tokens_per_second": speed, "skipped_steps": self.skipped}

    def usage(self, device: torch.device) -> dict[str, float]:
        """This worker's memory, busy time and gradient traffic."""
        host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else host_peak
        return {
            "peak_memory_mb": peak / 2**20,
            "busy_seconds_per_step": self.busy_seconds / self.steps,
            "sync_bytes_per_step": self.synced_bytes / self.steps,
        }
