"""Writes a local file whole or not at all. It needs only the standard library, so an export uses it too."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from m2scale.errors import UserError


@contextmanager
def open_by_renaming(path: str) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` when the block ends without an error."""
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    # Cut, so that the longer name still fits a file system's limit.
    partial = final.with_name(f".{final.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def open_local_output(path: str) -> Iterator[IO[bytes]]:
    """An existing file keeps its links, owner and mode, and after an error its content. A pipe is written directly."""
    if not os.path.lexists(path):
        with open_by_renaming(path) as file:
            yield file
        return
    try:
        existing = open(path, "ab")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"Cannot write to {path}: {error.strerror}.") from None
    with existing:
        if not os.path.isfile(path) or path in ("/dev/stdout", "/dev/stderr"):
            yield existing
            return
    real = os.path.realpath(path)
    with _replacing(real) if _can_be_replaced(real) else _overwriting(path) as file:
        yield file


def _can_be_replaced(path: str) -> bool:
    """Whether a rename is safe. It would lose hard links or the owner, and fails on a bind-mounted file."""
    if not (os.path.exists(path) and os.access(folder := os.path.dirname(path), os.W_OK)):
        return False
    status = os.stat(path)
    is_ours = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
    return is_ours and status.st_nlink == 1 and status.st_dev == os.stat(folder).st_dev


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    with open_by_renaming(path) as file:
        shutil.copystat(path, file.name)  # first, since the text may be private
        os.utime(file.name)
        yield file


@contextmanager
def _overwriting(path: str) -> Iterator[IO[bytes]]:
    """Overwrite a file in place. The space is reserved before any old byte is touched."""
    with tempfile.TemporaryFile() as staged:
        yield staged
        size, old_size = staged.tell(), os.path.getsize(path)
        staged.seek(0)
        with open(os.open(path, os.O_WRONLY), "wb") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, max(size, 1))
            except OSError:
                with suppress(OSError):
                    file.truncate(old_size)
                raise
            shutil.copyfileobj(staged, file)
            file.truncate()
