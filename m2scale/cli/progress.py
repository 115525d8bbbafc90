"""Training progress on stderr: a bar in a terminal, and a line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from m2scale.cli.messages import note_progress, say
from m2scale.training.events import Event, Record, Started

_LOG_EVERY_SECONDS = 15
_SCORES = {
    "valid_loss": ", validation loss {:.3f}",
    "valid_bleu": ", BLEU {:.1f}",
    "valid_zero_shot_bleu": " ({:.1f} zero-shot)",
}


class TrainingProgress:
    def __init__(self, steps: int) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=steps)
        self._steps, self._printed = steps, 0.0
        self._first: Record | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, event: Event) -> None:
        if isinstance(event, Started):
            workers, precision = len(event.plan["workers"]), event.plan["precision"]
            verb = f"Resuming at step {event.step}" if event.step else "Training"
            say(f"{verb} on {workers} × {event.device}, in {precision}.")
            self._first, self._steps = None, event.plan["steps"]  # each stage has its own
            self._bar.update(self._task, completed=event.step, total=self._steps)
            self._bar.start()
        elif isinstance(event, Record):
            self._show_record(event)

    def _show_record(self, record: Record) -> None:
        first = self._first = self._first or record
        metrics = record.metrics
        text = f"loss {metrics.get('loss', float('nan')):.3f}, {metrics['tokens_per_second']:,.0f} tokens/s"
        if record.step > first.step:
            left = (record.time - first.time) / (record.step - first.step) * (self._steps - record.step)
            text += f", {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=record.step, description=text)
        if not self._bar.disable:
            note_progress()
        if "valid_loss" in metrics or (self._bar.disable and time.monotonic() - self._printed > _LOG_EVERY_SECONDS):
            text += "".join(template.format(metrics[key]) for key, template in _SCORES.items() if key in metrics)
            say(f"Step {record.step}/{self._steps}: {text}")
            self._printed = time.monotonic()
