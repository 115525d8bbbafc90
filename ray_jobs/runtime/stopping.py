"""Turns SIGINT and SIGTERM into a request to stop at the next step."""

import logging
import signal
import time
from typing import Self

log = logging.getLogger(__name__)

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 1.0  # a wrapper script often forwards the signal that its process group already got


class StopRequest:
    """The first signal asks for a checkpoint. A second one ends the command at once."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._time = 0.0

    def __enter__(self) -> Self:
        self._previous = [signal.signal(number, self._receive) for number in _SIGNALS]
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in zip(_SIGNALS, self._previous, strict=True):
            signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        if self.signal_number is None:
            self.signal_number, self._time = number, time.monotonic()
            log.info("Stopping after the next step, with a checkpoint. Signal again to stop at once.")
        elif time.monotonic() - self._time > _ECHO_SECONDS:
            raise KeyboardInterrupt
