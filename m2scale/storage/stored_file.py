"""A file that an index names together with its hash, so that damage cannot go unnoticed."""

from pydantic import BaseModel

from m2scale import storage
from m2scale.errors import DamagedFileError


class StoredFile(BaseModel):
    name: str
    digest: str

    @classmethod
    def write(cls, folder: str, stem: str, suffix: str, content: bytes) -> "StoredFile":
        digest = storage.digest(content)
        stored = cls(name=f"{stem}-{digest[:8]}{suffix}", digest=digest)
        storage.write_bytes(storage.join(folder, stored.name), content)
        return stored

    def read(self, folder: str) -> bytes:
        location = storage.join(folder, self.name)
        try:
            content = storage.read_bytes(location)
        except FileNotFoundError:
            raise DamagedFileError(f"{location} is missing.") from None
        if storage.digest(content) != self.digest:
            raise DamagedFileError(f"{location} is damaged: its content does not match its hash.")
        return content
