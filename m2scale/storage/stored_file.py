"""A file that an index names together with its hash, so that damage cannot go unnoticed."""

import re
from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, Field

from m2scale import storage
from m2scale.errors import DamagedFileError

_NAMED_DIGITS = 8


class StoredFile(BaseModel):
    # An index may be untrusted, so a name cannot lead out of its folder.
    name: Annotated[str, Field(pattern=r"^([a-z]+/)?\w[\w.+-]*$", max_length=200)]
    digest: str

    @classmethod
    def write(cls, folder: str, stem: str, suffix: str, content: bytes) -> "StoredFile":
        digest = storage.digest(content)
        stored = cls(name=f"{stem}-{digest[:_NAMED_DIGITS]}{suffix}", digest=digest)
        storage.write_bytes(storage.join(folder, stored.name), content)
        return stored

    def read(self, folder: str) -> bytes:
        location = storage.join(folder, self.name)
        if not storage.exists(location):  # false too for a device or a pipe, which might never end
            raise DamagedFileError(f"{location} is missing.")
        try:
            content = storage.read_bytes(location)
        except FileNotFoundError:
            raise DamagedFileError(f"{location} is missing.") from None
        if storage.digest(content) != self.digest:
            raise DamagedFileError(f"{location} is damaged: its content does not match its hash.")
        return content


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
    return storage.digest(storage.read_bytes(location)).startswith(named[1])
