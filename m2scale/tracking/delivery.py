"""Sends entries to MLflow on a thread. A store that is away is waited for; an entry that fails holds up no other."""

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
_PASSING_REFUSALS = (408, 429)


@dataclass(eq=False)
class _Entry:
    name: str
    send: Callable[[], object]
    failures: int = 0
    due: float = 0.0


class Delivery:
    """`probe` is a small request, which tells a store that is away from an entry that it cannot take."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe, self._waiting = probe, deque[_Entry]()
        self._away_since: float | None = None
        threading.Thread(target=self._deliver, daemon=True).start()

    def add(self, name: str, send: Callable[[], object]) -> None:
        self._waiting.append(_Entry(name, send))

    def drain(self, patience: float) -> bool:
        """Wait for all entries. False if the store stays away for `patience` seconds."""
        start = time.monotonic()
        while self._waiting:
            since = self._away_since
            if since is not None and time.monotonic() - max(since, start) > patience:
                return False
            time.sleep(0.05)
        return True

    def _deliver(self) -> None:
        while True:
            entry = next((entry for entry in self._waiting.copy() if entry.due <= time.monotonic()), None)
            if entry is None:
                time.sleep(0.25)
            elif self._settled(entry):
                self._waiting.remove(entry)

    def _settled(self, entry: _Entry) -> bool:
        """Whether it has arrived, or never will."""
        try:
            entry.send()
        except Exception as error:  # each store and artifact client has its own exception types
            if not _is_refusal(error) and self._is_away():
                if self._away_since is None:
                    self._away_since = time.monotonic()
                    log.warning("MLflow does not answer; the job goes on, and metrics wait. %s", brief(error))
                time.sleep(_RETRY_SECONDS)
                return False
            self._away_since, entry.failures = None, entry.failures + 1
            if not _is_refusal(error) and entry.failures < _TRIES:
                entry.due = time.monotonic() + _RETRY_SECONDS * 2 ** (entry.failures - 1)
                return False
            kind = f"MLflow did not take {entry.name.partition('/')[0]}"
            log.warning("MLflow did not take %s: %s", entry.name, brief(error), extra={"kind": kind})
        self._away_since = None
        return True

    def _is_away(self) -> bool:
        try:
            self._probe()
        except Exception as error:
            return not _is_refusal(error)
        return False


def _is_refusal(error: Exception) -> bool:
    """Whether sending it again cannot help."""
    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    else:
        status = getattr(getattr(error, "response", None), "status_code", 0)
    unwritable = isinstance(error, PermissionError | NotADirectoryError | FileExistsError | FileNotFoundError)
    return unwritable or (400 <= status < 500 and status not in _PASSING_REFUSALS)
