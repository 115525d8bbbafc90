"""Progress and warnings on stderr."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from m2scale.errors import redact

_LONGEST_SILENCE = 20.0  # seconds; well under 30, since a library may keep the thread that speaks waiting
_last_shown = time.monotonic()


class _Messages(logging.Handler):
    """A warning is shown once. Those of one `kind`, given in `extra`, count as the same whatever their text."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            kind = getattr(record, "kind", text)
            self.counts[kind] += 1
            if self.counts[kind] > 1:
                return
            text = f"Warning: {text}"
        say(text)


def say(text: str) -> None:
    print(redact(text), file=sys.stderr, flush=True)  # looked up each time, because a progress bar redirects it
    note_progress()


def note_progress() -> None:
    """Tell `heartbeat` that the user has just been shown something."""
    global _last_shown
    _last_shown = time.monotonic()


@contextmanager
def heartbeat() -> Iterator[None]:
    """Says that the command is still at work, whenever it has shown nothing else for a while."""
    started, ended = time.monotonic(), threading.Event()

    def beat() -> None:
        while not ended.wait(max(0, _last_shown + _LONGEST_SILENCE - time.monotonic())):
            if time.monotonic() - _last_shown >= _LONGEST_SILENCE:
                say(f"Still working, after {timedelta(seconds=round(time.monotonic() - started))}.")

    note_progress()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextmanager
def messages() -> Iterator[None]:
    """Shows the project's log, and at the end how often each repeated warning came."""
    handler = _Messages()
    for package in ("m2scale", "data_tools", "ray_jobs"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for kind, count in handler.counts.items():
            if count > 1:
                say(f"The warning '{kind:.60}…' applied {count:,} times.")
