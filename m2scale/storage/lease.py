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
    """A lock that its holder renews every second. Others watch for the file to change, so clocks need not agree."""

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
                raise self._in_use_error(now)
            seen = now
        try:
            self._write()
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror or error}.") from None
        time.sleep(_SETTLE_SECONDS)  # of two jobs that start together, the later writer wins
        if self._is_held_by_other(now := self._read()):
            raise self._in_use_error(now)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):
            if not self._is_held_by_other(self._read()):
                storage.remove(self._file)

    def _in_use_error(self, lease: bytes | None) -> UserError:
        holder = re.search(rb'"holder": "([^"]*)"', lease or b"")
        name = f", {holder[1].decode(errors='replace')}," if holder else ""
        return UserError(f"Another job{name} is using {self.folder}. Stop it, or choose another folder.")

    def _is_held_by_other(self, lease: bytes | None) -> bool:
        return lease is not None and self._token.encode() not in lease

    def _read(self) -> bytes | None:
        """The lock file's bytes. They are never parsed, since on S3 a renewal during the read can truncate the JSON."""
        try:
            return storage.read_bytes(self._file)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _write(self) -> None:
        """Write the lock file, padded to a fixed size, since pyarrow fails if a file shrinks while it is read."""
        holder = f"process {os.getpid()} on {socket.gethostname()} ({self._token})"
        storage.write_bytes(self._file, json.dumps({"holder": holder, "renewed": time.time()}).ljust(_BYTES).encode())

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # a full disk or a slow store must not end the run
                if self._is_held_by_other(self._read()):
                    self.lost = True
                    return
                self._write()
