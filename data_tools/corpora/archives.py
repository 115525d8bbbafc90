"""Zip and tar archives as folders: corpus.zip/train.de is a file in corpus.zip.

`glob`, `stamp` and `size` are those of `storage`, extended to such locations.
"""

import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import IO, NamedTuple

from m2scale import storage
from m2scale.errors import UserError, listing

MAX_MEMBERS = 100_000
EXTENSION = r"(?i:\.(?:zip|tgz|tar(?:\.(?:gz|bz2|xz))?))"
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_INSIDE = re.compile(rf"(.+?{EXTENSION})/(.+)", re.DOTALL)
_NO_DATA = re.compile(r"(?i)(^|/)(\.|__MACOSX/|(readme|licen[cs]e|copying)[^/]*$)")

Members = dict[str, zipfile.ZipInfo | tarfile.TarInfo]


class Member(NamedTuple):
    archive: str
    name: str


def is_archive(location: str) -> bool:
    return bool(re.search(f"{EXTENSION}$", storage.file_name(location)))


def member_at(location: str) -> Member | None:
    """The file in an archive that a location names. An archive's own name stands for its only file."""
    if inside := _inside(location):
        return inside
    if not (is_archive(location) and storage.exists(location)):
        return None
    if len(names := data_files(location)) != 1:
        advice = f" Name one of them, as in {_location(Member(location, names[0]))}" if names else ""
        raise UserError(f"{location} is an archive of {len(names)} files: {listing(names) or 'none'}.{advice}")
    return Member(location, names[0])


def data_files(archive: str) -> list[str]:
    """The names of its files, without hidden ones, READMEs and licences."""
    return sorted(name for name in _members(archive) if not _NO_DATA.search(name))


@contextmanager
def open_member(member: Member) -> Iterator[IO[bytes]]:
    if (info := _members(member.archive).get(member.name)) is None:
        raise UserError(f"{member.archive} has no file {member.name}. It has: {listing(data_files(member.archive))}.")
    path = _local_path(member.archive)
    if isinstance(info, tarfile.TarInfo):
        with tarfile.open(path) as tar:
            file = tar.extractfile(info)
            assert file is not None
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        try:
            file = archive.open(info.filename)
        except RuntimeError:  # NotImplementedError is one
            raise UserError(
                f"{member.archive} is encrypted, or compressed in a way that Python cannot read. Unpack it first."
            ) from None
        with file:
            yield file


def glob(pattern: str) -> list[str]:
    """Wildcards may stand in an archive's name and in its files' names."""
    inside = _split(pattern)
    if not (inside and (found := storage.glob(inside.archive))):
        return storage.glob(pattern)
    wanted = inside.name.split("/")

    def matches(name: str) -> bool:
        parts = name.split("/")
        return len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))

    return [
        _location(Member(archive, name))
        for archive in found
        for name in ([inside.name] if inside.name in _members(archive) else filter(matches, data_files(archive)))
    ]


def hint(pattern: str) -> str:
    """For a pattern that matches nothing: a sentence on what its archive does hold, if it names one."""
    archives = storage.glob(inside.archive) if (inside := _split(pattern)) else []
    return f" {archives[0]} has: {listing(data_files(archives[0]))}." if archives else ""


def stamp(location: str) -> str | None:
    return storage.stamp(inside.archive if (inside := _inside(location)) else location)


def size(location: str) -> int:
    """The bytes of a file in an archive are counted as if it were unpacked."""
    if not (member := member_at(location)):
        return storage.size(location)
    info = _members(member.archive).get(member.name)
    return 0 if info is None else info.size if isinstance(info, tarfile.TarInfo) else info.file_size


def _split(location: str) -> Member | None:
    """In a web address, the query follows the whole path and belongs to the archive."""
    path, mark, query = location.partition("?") if storage.is_web(location) else (location, "", "")
    return Member(found[1] + mark + query, found[2]) if (found := _INSIDE.fullmatch(path)) else None


def _location(member: Member) -> str:
    path, mark, query = member.archive.partition("?") if storage.is_web(member.archive) else (member.archive, "", "")
    return f"{path}/{member.name}{mark}{query}"


def _inside(location: str) -> Member | None:
    """None also for a real file whose folder is only named like an archive."""
    member = _split(location)
    return member if member and storage.exists(member.archive) else None


def _local_path(archive: str) -> str:
    return storage.local_copy(archive, storage.stamp(archive) or "")


def _members(archive: str) -> Members:
    try:
        return _listed(archive, storage.stamp(archive))
    except PermissionError as error:
        raise UserError(f"Cannot read {archive}: {error.strerror}.") from None
    except DAMAGE as error:
        raise UserError(f"{archive} is damaged or cut short: {error!s:.200}. Fetch it again.") from None


@lru_cache(maxsize=64)
def _listed(archive: str, version: str | None) -> Members:
    """Cached, since a tar archive has no index and must be read whole. Links are no files, and are left out."""
    path = _local_path(archive)
    if storage.file_name(archive).lower().endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            _require_few(archive, entries := zipped.infolist())
        # Some Windows tools write their own separator.
        return {posixpath.normpath(e.filename.replace("\\", "/")): e for e in entries if e.filename[-1:] not in "/\\"}
    with tarfile.open(path) as tar:
        _require_few(archive, infos := list(islice(tar, MAX_MEMBERS + 1)))
        while tar.fileobj and tar.fileobj.read(1 << 20):  # the compression's checksum comes last
            pass
    return {posixpath.normpath(info.name).lstrip("/"): info for info in infos if info.isfile()}


def _require_few(archive: str, entries: list) -> None:
    if len(entries) > MAX_MEMBERS:
        raise UserError(f"{archive} has over {MAX_MEMBERS:,} files, the limit for an archive. Unpack those you need.")
