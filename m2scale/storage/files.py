"""Reads and writes files, here or in an object store. Every write is atomic."""

import fnmatch
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

import pyarrow.fs as arrow_fs

from m2scale.errors import DamagedFileError, UserError
from m2scale.storage.local_output import open_by_renaming
from m2scale.storage.locations import URI, absolute, is_remote, is_web, join, parent
from m2scale.storage.retry import with_retries
from m2scale.storage.web import download, web_stamp

_MAX_INDEX_BYTES = 1 << 30
_PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")


@cache
def _bucket(root: str) -> tuple[Any, str]:
    try:
        return arrow_fs.FileSystem.from_uri(root)
    except (ValueError, OSError) as error:
        raise UserError(f"Cannot open {root}: {error}") from error


def _locate(location: str) -> tuple[Any, str]:
    if is_remote(location) and (parts := URI.match(location)):
        filesystem, bucket = _bucket(parts[1])
        return filesystem, join(bucket, parts[2]).rstrip("/")
    return arrow_fs.LocalFileSystem(), absolute(location)


@with_retries
def _info(location: str) -> Any:
    filesystem, path = _locate(location)
    return filesystem.get_file_info(path)


def stamp(location: str) -> str | None:
    """A value that changes when the file does, or None if there is no such file."""
    if is_web(location):
        return web_stamp(location)
    info = _info(location)
    if not info.is_file:
        return None
    # A program can set a local file's time of modification back, but not its time of change.
    return f"{info.size} {info.mtime_ns}" + ("" if is_remote(location) else f" {os.stat(info.path).st_ctime_ns}")


def exists(location: str) -> bool:
    return stamp(location) is not None


def size(location: str) -> int:
    """The file's bytes; 0 if it is missing or its server does not say."""
    return int((stamp(location) or "").partition(" ")[0] or 0)


@with_retries
def names_in(folder: str) -> list[str]:
    filesystem, path = _locate(folder)
    entries = filesystem.get_file_info(arrow_fs.FileSelector(path, allow_not_found=True))
    return sorted(entry.base_name for entry in entries)


def glob(pattern: str) -> list[str]:
    """The files that match, sorted. `*`, `?` and `[...]` match within one path segment."""
    if exists(pattern):
        return [pattern]
    wildcard = re.search(r"[*?\[]", pattern)
    if wildcard is None or is_web(pattern):
        return []
    found = [parent(pattern[: wildcard.start() + 1])]
    for segment in pattern[len(found[0]) :].lstrip("/").split("/"):
        found = [
            join(folder, name)
            for folder in found
            if not exists(folder)
            for name in names_in(folder)
            if name == segment or (fnmatch.fnmatchcase(name, segment) and not name.startswith("."))
        ]
    return [location for location in found if exists(location)]


@with_retries
def open_read(location: str) -> IO[bytes]:
    if is_web(location):
        return download(location)
    if is_remote(location):
        filesystem, path = _locate(location)
        return filesystem.open_input_stream(path, compression=None, buffer_size=1 << 22)
    return open(absolute(location), "rb")


@contextmanager
def open_write(location: str) -> Iterator[IO[bytes]]:
    """A file that appears under its name only when the block ends without an error."""
    if is_web(location):
        raise UserError(f"Cannot write to {location}: web addresses are read-only. Use a folder or an s3:// URI.")
    if is_remote(location):
        # Closing an object store's stream publishes it, even after an error, so upload only what is complete.
        with tempfile.NamedTemporaryFile() as staged:
            yield staged
            staged.flush()
            _upload(location, staged.name)
        return
    with open_by_renaming(absolute(location)) as file:
        yield file


@with_retries
def _upload(location: str, local: str) -> None:
    filesystem, path = _locate(location)
    arrow_fs.copy_files(local, path, destination_filesystem=filesystem)


def is_partial(name: str) -> bool:
    """Whether a killed write left this file."""
    return bool(_PARTIAL.fullmatch(name))


@with_retries
def read_bytes(location: str) -> bytes:
    with open_read(location) as file:
        return file.read()


def write_bytes(location: str, content: bytes) -> None:
    with open_write(location) as file:
        file.write(content)


def read_json(location: str) -> Any:
    return json.loads(read_bytes(location))


def write_json(location: str, value: Any) -> None:
    write_bytes(location, json.dumps(value, indent=1, ensure_ascii=False).encode())


def read_versioned(location: str, newest: int) -> Any:
    """The JSON index of a stored format, refused if a later release wrote it."""
    if size(location) > _MAX_INDEX_BYTES:
        raise DamagedFileError(f"{location} is over {_MAX_INDEX_BYTES >> 20} MB, the limit for an index.")
    try:
        index = read_json(location)
        version = int(index["format"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise DamagedFileError(f"{location} is damaged: {error!r}") from error
    if version > newest:
        raise UserError(f"{location} has format {version}, and this release reads up to {newest}. Upgrade m2scale.")
    return index


@with_retries
def copy(source: str, destination: str) -> None:
    with open_read(source) as reader, open_write(destination) as writer:
        shutil.copyfileobj(reader, writer, 1 << 22)


def link(source: str, destination: str) -> bool:
    """Give a local file a second name. Returns False where that cannot be done, as between two file systems."""
    if is_remote(source) or is_remote(destination):
        return False
    try:
        os.makedirs(parent(absolute(destination)), exist_ok=True)
        os.link(os.path.realpath(absolute(source)), absolute(destination))
    except OSError:
        return False
    return True


def require_empty(folder: str) -> None:
    if exists(folder) or names_in(folder):
        raise UserError(f"{folder} is not empty, and what it holds could be lost. Choose a new folder.")


@with_retries
def remove(location: str) -> None:
    """Delete a file, or a folder with all it holds. A missing one is fine."""
    filesystem, path = _locate(location)
    with suppress(FileNotFoundError):
        if _info(location).type == arrow_fs.FileType.Directory:
            filesystem.delete_dir(path)
        elif exists(location):
            filesystem.delete_file(path)


def digest(*parts: bytes | memoryview) -> str:
    """The hash of the parts, joined."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()[:32]


@with_retries
def file_digest(location: str) -> str:
    hashed = hashlib.sha256()
    with open_read(location) as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()[:32]


def remove_if_empty(folder: str) -> None:
    if not names_in(folder):
        remove(folder)


def local_folder(location: str, staging: str) -> str:
    """The folder itself if it is local, or else a copy of it at `staging`."""
    if not is_remote(location):
        return absolute(location)
    filesystem, path = _locate(location)
    for entry in filesystem.get_file_info(arrow_fs.FileSelector(path, recursive=True)):
        if entry.is_file:
            copy(location + entry.path.removeprefix(path), staging + entry.path.removeprefix(path))
    return staging
