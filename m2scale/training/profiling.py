"""`train.profile`: a PyTorch profiler trace of a few steps, from each worker."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import profiler

from m2scale import storage
from m2scale.config import Config
from m2scale.training.events import Artifact, Monitor

_WARMUP_STEPS, _TRACED_STEPS = 5, 3


@contextmanager
def profiling(config: Config, first_step: int, rank: int, monitor: Monitor) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    if not config.train.profile:
        yield lambda: None
        return

    def publish(finished: profiler.profile) -> None:
        location = storage.join(config.run_dir, "profile", f"worker-{rank}.trace.json")
        with tempfile.TemporaryDirectory() as folder:
            finished.export_chrome_trace(f"{folder}/trace.json")
            storage.copy(f"{folder}/trace.json", location)
        monitor.report(Artifact(location))

    warmup = max(0, min(_WARMUP_STEPS, config.train.steps - first_step - _TRACED_STEPS))
    window = profiler.schedule(wait=0, warmup=warmup, active=_TRACED_STEPS, repeat=1)
    with profiler.profile(schedule=window, on_trace_ready=publish, record_shapes=True) as tracing:
        yield tracing.step
