"""Reads and writes files, here or in an object store. Every write is atomic."""

import fnmatch
import hashlib
import json
import os
import re
import shutil
import tempfile
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import pyarrow.fs as arrow_fs

from m2scale.errors import DamagedFileError, UserError
from m2scale.storage.locations import URI, absolute, is_remote, is_web, join, parent

_WEB_TIMEOUT_SECONDS = 60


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


def _info(location: str) -> Any:
    filesystem, path = _locate(location)
    return filesystem.get_file_info(path)


def stamp(location: str) -> str | None:
    """A value that changes when the file does, or None if there is no such file."""
    if is_web(location):
        try:
            request = urllib.request.Request(location, method="HEAD")
            with urllib.request.urlopen(request, timeout=_WEB_TIMEOUT_SECONDS) as reply:
                return " ".join(reply.headers.get(name, "") for name in ("Content-Length", "ETag", "Last-Modified"))
        except OSError as error:
            if getattr(error, "code", None) == 404:
                return None
            raise UserError(f"Cannot reach {location}: {error}. Check the address, or use a local copy.") from error
    info = _info(location)
    return f"{info.size} {info.mtime_ns}" if info.is_file else None


def exists(location: str) -> bool:
    return stamp(location) is not None


def size(location: str) -> int:
    """The file's bytes; 0 if it is missing or its server does not say."""
    return int((stamp(location) or "").partition(" ")[0] or 0)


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


def open_read(location: str) -> IO[bytes]:
    if is_web(location):
        return urllib.request.urlopen(location, timeout=_WEB_TIMEOUT_SECONDS)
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
            filesystem, path = _locate(location)
            arrow_fs.copy_files(staged.name, path, destination_filesystem=filesystem)
        return
    final = Path(absolute(location))
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".{final.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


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
    try:
        index = read_json(location)
        version = int(index["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{location} is damaged: {error!r}") from error
    if version > newest:
        raise UserError(f"{location} has format {version}, and this release reads up to {newest}. Upgrade m2scale.")
    return index


def copy(source: str, destination: str) -> None:
    with open_read(source) as reader, open_write(destination) as writer:
        shutil.copyfileobj(reader, writer, 1 << 22)


def require_empty(folder: str) -> None:
    if exists(folder) or names_in(folder):
        raise UserError(f"{folder} is not empty, and what it holds could be lost. Choose a new folder.")


def remove(location: str) -> None:
    """Delete a file, or a folder with all it holds. A missing one is fine."""
    filesystem, path = _locate(location)
    with suppress(FileNotFoundError):
        if _info(location).type == arrow_fs.FileType.Directory:
            filesystem.delete_dir(path)
        elif exists(location):
            filesystem.delete_file(path)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def local_folder(location: str, staging: str) -> str:
    """The folder itself if it is local, or else a copy of it at `staging`."""
    if not is_remote(location):
        return absolute(location)
    filesystem, path = _locate(location)
    for entry in filesystem.get_file_info(arrow_fs.FileSelector(path, recursive=True)):
        if entry.is_file:
            copy(location + entry.path.removeprefix(path), staging + entry.path.removeprefix(path))
    return staging
