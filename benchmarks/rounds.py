"""The measured side of harness.Contender. Peers import it too, so it needs only the standard library."""

import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any

WARMUP_STEPS = 4
ROUND_SECONDS = 6.0


def clock_for(device: str) -> Callable[[], float]:
    """On a CPU, the process's own time, which other programs on its core do not lengthen."""
    return time.process_time if device == "cpu" else time.perf_counter


def answer(**figures: Any) -> None:
    """Report, then sleep until the next round. Helper processes sleep too, so that none works off the clock."""
    print("\n" + json.dumps({"benchmark": figures}), flush=True)
    os.killpg(0, signal.SIGSTOP)


class StepTimer:
    """Call `step` after each whole step of a training loop, so that data loading and the update are inside the time."""

    def __init__(self, warmup: int = WARMUP_STEPS, **about: Any) -> None:
        self._about, self._warmup = about, warmup
        self._steps = self._tokens = 0
        self._start = 0.0

    def step(self, target_tokens: int) -> None:
        self._steps += 1
        self._tokens += target_tokens
        elapsed = time.perf_counter() - self._start
        if self._steps == self._warmup:
            answer(**self._about, tokens_per_step=round(self._tokens / self._steps))
        elif self._steps >= 2 * self._warmup and elapsed >= ROUND_SECONDS:
            answer(speed=self._tokens / elapsed)
        else:
            return
        self._tokens, self._start = 0, time.perf_counter()
