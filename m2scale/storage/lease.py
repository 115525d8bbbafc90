"""Keeps a second job out of a run_dir. Object stores cannot create a file only if absent, so the lock is a lease."""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Self

from m2scale import storage
from m2scale.errors import UserError

_RENEW_SECONDS, _EXPIRY_SECONDS, _SETTLE_SECONDS = 1.0, 10.0, 0.3


class Lease:
    """The holder rewrites the file every second. Others watch for that change, so no two clocks need agree."""

    def __init__(self, folder: str) -> None:
        self.folder, self._file = folder, storage.join(folder, "lock.json")
        self._holder = f"process {os.getpid()} on {socket.gethostname()} ({uuid.uuid4().hex[:8]})"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self.lost = False  # another job took over while this one was stalled

    def __enter__(self) -> Self:
        seen, deadline = self._read(), time.monotonic() + _EXPIRY_SECONDS
        while seen and time.monotonic() < deadline:
            time.sleep(_SETTLE_SECONDS)
            if (now := self._read()) and now != seen:
                raise self._taken(now)
            seen = now
        try:
            self._write()
        except OSError as error:
            raise UserError(f"Cannot write to the run_dir {self.folder}: {error.strerror or error}.") from None
        time.sleep(_SETTLE_SECONDS)  # of two jobs that start together, the later writer wins
        if (now := self._read()) and now["holder"] != self._holder:
            raise self._taken(now)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        if not self.lost:
            with suppress(OSError):
                storage.remove(self._file)

    def _taken(self, lease: dict[str, Any]) -> UserError:
        return UserError(f"Another job, {lease['holder']}, is using {self.folder}. Stop it, or choose another run_dir.")

    def _read(self) -> dict[str, Any] | None:
        try:
            return storage.read_json(self._file)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def _write(self) -> None:
        storage.write_json(self._file, {"holder": self._holder, "renewed": time.time()})

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # a full disk or a slow store must not end the run
                if (lease := self._read()) and lease["holder"] != self._holder:
                    self.lost = True
                    return
                self._write()
