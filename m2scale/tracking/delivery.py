"""Logs to MLflow on a background thread. It waits for a store that is down, and a failed entry blocks no other."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from mlflow.exceptions import MlflowException

from m2scale.errors import brief

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_TRIES = 5  # of an entry that fails while the store answers, with twice the pause each time
_TRANSIENT_STATUSES = (408, 429)


@dataclass(eq=False)
class _Entry:
    name: str
    send: Callable[[], object]
    failures: int = 0
    due: float = 0.0


class Delivery:
    """A queue of MLflow calls. `probe` is a small request that tells an outage from a rejected entry."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe, self._queue = probe, deque[_Entry]()
        self._down_since: float | None = None
        threading.Thread(target=self._deliver, daemon=True).start()

    def add(self, name: str, send: Callable[[], object]) -> None:
        self._queue.append(_Entry(name, send))

    def drain(self, timeout: float) -> bool:
        """Wait until the queue is empty. Returns False if the store stays down for `timeout` seconds."""
        start = time.monotonic()
        while self._queue:
            since = self._down_since
            if since is not None and time.monotonic() - max(since, start) > timeout:
                return False
            time.sleep(0.05)
        return True

    def _deliver(self) -> None:
        while True:
            entry = next((entry for entry in self._queue.copy() if entry.due <= time.monotonic()), None)
            if entry is None:
                time.sleep(0.25)
            elif self._try_sending(entry):
                self._queue.remove(entry)

    def _try_sending(self, entry: _Entry) -> bool:
        """Send an entry. Returns False if it should be retried."""
        try:
            entry.send()
        except Exception as error:  # each store and artifact client has its own exception types
            if not _is_permanent(error) and self._is_down():
                if self._down_since is None:
                    self._down_since = time.monotonic()
                    log.warning("MLflow does not answer; the job goes on, and metrics wait. %s", brief(error))
                time.sleep(_RETRY_SECONDS)
                return False
            self._down_since, entry.failures = None, entry.failures + 1
            if not _is_permanent(error) and entry.failures < _TRIES:
                entry.due = time.monotonic() + _RETRY_SECONDS * 2 ** (entry.failures - 1)
                return False
            kind = f"MLflow did not take {entry.name.partition('/')[0]}"
            log.warning("MLflow did not take %s: %s", entry.name, brief(error), extra={"kind": kind})
        self._down_since = None
        return True

    def _is_down(self) -> bool:
        try:
            self._probe()
        except Exception as error:
            return not _is_permanent(error)
        return False


def _is_permanent(error: Exception) -> bool:
    """Whether the error is permanent, so that a retry cannot help."""
    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    else:
        status = getattr(getattr(error, "response", None), "status_code", 0)
    unwritable = isinstance(error, PermissionError | NotADirectoryError | FileExistsError | FileNotFoundError)
    return unwritable or (400 <= status < 500 and status not in _TRANSIENT_STATUSES)
