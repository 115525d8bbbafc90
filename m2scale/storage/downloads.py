"""Downloads a file to this machine once, however many processes want it, and resumes a download that broke off."""

import fcntl
import http.client
import logging
import os
import shutil
import time
import urllib.error
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from m2scale.errors import UserError, redact
from m2scale.storage.web import Download, open_url

log = logging.getLogger(__name__)

RETRY_PAUSES = (0, 1, 4)  # seconds before each new attempt; one that gets further starts the count again
_REPORT_SECONDS = 20
_BLOCK_BYTES = 1 << 16

Check = Callable[[Path], str | None]  # what is wrong with a file, if anything


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait until no other thread or process is making `path`. The lock ends with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def download_once(location: str, path: Path, check: Check = lambda file: None) -> Path:
    """The file appears at `path` only when it is complete and has passed the check."""
    if path.exists():
        return path
    if Path(f"{path}.part").exists():
        log.info("Resuming the download of %s, or waiting for another process to finish it.", redact(location))
    with exclusive(path):
        if not path.exists():
            partial = _Partial(location, path)
            partial.complete()
            if fault := check(partial.file):
                partial.discard()
                raise UserError(f"{location} is not the file that it should be: {fault}. It was not kept.")
            partial.file.replace(path)
            partial.discard()
    return path


class _Partial:
    """An unfinished download, and the server's name for the version that it is a part of."""

    def __init__(self, location: str, path: Path) -> None:
        self._location, self.file, self._version = location, Path(f"{path}.part"), Path(f"{path}.version")

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        self._version.unlink(missing_ok=True)

    @property
    def _size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def complete(self) -> None:
        furthest, pauses = self._size, iter(RETRY_PAUSES)
        while True:
            try:
                return self._append_rest()
            except (OSError, http.client.HTTPException) as error:
                if self._size > furthest:
                    furthest, pauses = self._size, iter(RETRY_PAUSES)
                status = getattr(error, "code", None)
                if status == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and self._size:
                    self.discard()
                elif (status and status < 500 and status not in (408, 429)) or (pause := next(pauses, None)) is None:
                    raise self._failure(error) from None
                else:
                    time.sleep(pause)

    def _failure(self, error: Exception) -> UserError:
        if isinstance(error, urllib.error.URLError) or not self._size:
            return UserError(f"Cannot download {self._location}: {error}. Try again, or use a local copy.")
        return UserError(f"{self._location} is cut short: {error}. Run the command again to go on.")

    def _append_rest(self) -> None:
        version = self._version.read_text() if self._version.exists() else ""
        start = self._size if version else 0
        with open_url(self._location, {"Range": f"bytes={start}-", "If-Range": version} if start else {}) as reply:
            if reply.status != http.HTTPStatus.PARTIAL_CONTENT:  # the server has no ranges, or another version
                start = 0
                self.discard()
                self._version.write_text(_version_of(reply))
            elif _version_of(reply) not in (version, "") or f" {start}-" not in reply.headers.get("Content-Range", ""):
                self.discard()
                raise ConnectionError("the server sent another part than the one that was asked for")
            self._require_room(remaining := reply.length or 0)
            total = f" of {(start + remaining) / 1e6:,.0f}" if remaining else ""
            body, reported = Download(reply), time.monotonic()
            with self.file.open("ab") as file:
                while block := body.read(_BLOCK_BYTES):
                    file.write(block)
                    if time.monotonic() - reported > _REPORT_SECONDS:
                        log.info("%s: %s%s MB.", redact(self._location), f"{file.tell() / 1e6:,.0f}", total)
                        reported = time.monotonic()
                file.flush()
                os.fsync(file.fileno())

    def _require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.file.parent).free):
            raise UserError(
                f"{self._location} needs {size / 1e6:,.0f} MB, and {self.file.parent} has {free / 1e6:,.0f} MB free. "
                "Set M2SCALE_CACHE to a folder on a larger disk."
            )


def _version_of(reply: http.client.HTTPResponse) -> str:
    """A value for If-Range, which takes no weak ETag."""
    tag = reply.headers.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else reply.headers.get("Last-Modified", "")
