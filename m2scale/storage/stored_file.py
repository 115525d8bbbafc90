"""A file that an index names together with its hash, so that damage cannot go unnoticed."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, Field

from m2scale import storage
from m2scale.errors import DamagedFileError

_NAMED_DIGITS = 8
_LINKED_BYTES = 64 << 20


class StoredFile(BaseModel):
    # An index may be untrusted, so a name cannot lead out of its folder.
    name: Annotated[str, Field(pattern=r"^([a-z]+/)?\w[\w.+-]*$", max_length=200)]
    digest: str

    @classmethod
    def write(cls, folder: str, stem: str, suffix: str, *parts: bytes | memoryview) -> "StoredFile":
        digest = storage.digest(*parts)
        stored = cls(name=f"{stem}-{digest[:_NAMED_DIGITS]}{suffix}", digest=digest)
        with storage.open_write(storage.join(folder, stored.name)) as file:
            for part in parts:
                file.write(part)
        return stored

    def read(self, folder: str) -> bytes:
        with self._existing(folder) as location:
            content = storage.read_bytes(location)
        self._require_digest(location, storage.digest(content))
        return content

    @contextmanager
    def verified(self, folder: str) -> Iterator[str]:
        """The file's location, once its content is known to be whole. It is not held in memory for that."""
        with self._existing(folder) as location:
            self._require_digest(location, storage.file_digest(location))
            yield location

    def verify(self, folder: str) -> None:
        with self.verified(folder):
            pass

    def copy_file(self, source: str, destination: str) -> None:
        """Put the file into another folder. A large one on the same disk becomes a hard link, and takes no space."""
        target = storage.join(destination, self.name)
        with self.verified(source) as location:
            if storage.size(location) < _LINKED_BYTES or not storage.link(location, target):
                storage.copy(location, target)

    def copy_if_missing(self, source: str, destination: str) -> None:
        if not storage.exists(storage.join(destination, self.name)):
            self.copy_file(source, destination)

    @contextmanager
    def _existing(self, folder: str) -> Iterator[str]:
        location = storage.join(folder, self.name)
        if not storage.exists(location):  # false too for a device or a pipe, which might never end
            raise DamagedFileError(f"{location} is missing.")
        try:
            yield location
        except FileNotFoundError:
            raise DamagedFileError(f"{location} is missing.") from None

    def _require_digest(self, location: str, digest: str) -> None:
        if digest != self.digest:
            raise DamagedFileError(f"{location} is damaged: its content does not match its hash.")


def remove_stored(folder: str, part: str, recorded: Collection[StoredFile], keep: Collection[StoredFile] = ()) -> None:
    """Delete the files that m2scale wrote in folder/part, except `keep`.

    They are the `recorded` ones, and those of a killed save, which are known by the hash in their name.
    """
    ours, kept = {file.name for file in recorded}, {file.name for file in keep}
    for name in storage.names_in(storage.join(folder, part)):
        if f"{part}/{name}" not in kept:
            location = storage.join(folder, part, name)
            if f"{part}/{name}" in ours or storage.is_partial(name) or _is_named_by_hash(location):
                storage.remove(location)


def _is_named_by_hash(location: str) -> bool:
    named = re.search(rf"-([0-9a-f]{{{_NAMED_DIGITS}}})\.\w+$", location)
    if not (named and storage.exists(location)):
        return False
    return storage.file_digest(location).startswith(named[1])
