"""Progress and warnings on stderr."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from m2scale.errors import redact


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
