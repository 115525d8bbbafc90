"""Keeps a second job out of a run_dir. Object stores cannot create a file only if absent, so the lock is a lease."""

import json
import os
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

from m2scale import storage
from m2scale.errors import UserError

_RENEW_SECONDS, _EXPIRY_SECONDS, _SETTLE_SECONDS = 1.0, 10.0, 0.3
_BYTES = 400
LOCK = "lock.json"


class Lease:
    """The holder rewrites the file every second. Others watch for that change, so no two clocks need agree."""

    def __init__(self, folder: str) -> None:
        self.folder, self._file = folder, storage.join(folder, LOCK)
        self._token = uuid.uuid4().hex[:8]
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self.lost = False  # another job took over while this one was stalled

    def __enter__(self) -> Self:
        seen, deadline = self._read(), time.monotonic() + _EXPIRY_SECONDS
        while seen is not None and time.monotonic() < deadline:
            time.sleep(_SETTLE_SECONDS)
            if (now := self._read()) not in (None, seen):
                raise self._taken(now)
            seen = now
        try:
            self._write()
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror or error}.") from None
        time.sleep(_SETTLE_SECONDS)  # of two jobs that start together, the later writer wins
        if self._is_anothers(now := self._read()):
            raise self._taken(now)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):
            if not self._is_anothers(self._read()):
                storage.remove(self._file)

    def _taken(self, lease: bytes | None) -> UserError:
        holder = re.search(rb'"holder": "([^"]*)"', lease or b"")
        name = f", {holder[1].decode(errors='replace')}," if holder else ""
        return UserError(f"Another job{name} is using {self.folder}. Stop it, or choose another folder.")

    def _is_anothers(self, lease: bytes | None) -> bool:
        return lease is not None and self._token.encode() not in lease

    def _read(self) -> bytes | None:
        """Never parsed: on S3, a renewal between asking for the size and for the content cuts the JSON short."""
        try:
            return storage.read_bytes(self._file)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _write(self) -> None:
        """Always as long, since pyarrow fails if a file shrinks as it is read."""
        holder = f"process {os.getpid()} on {socket.gethostname()} ({self._token})"
        storage.write_bytes(self._file, json.dumps({"holder": holder, "renewed": time.time()}).ljust(_BYTES).encode())

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # a full disk or a slow store must not end the run
                if self._is_anothers(self._read()):
                    self.lost = True
                    return
                self._write()
