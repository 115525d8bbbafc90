"""The files of a Debian package, read without Debian's tools."""

import io
import re
import tarfile
from collections.abc import Iterator

from data_tools.corpora.archives import DAMAGE
from m2scale import storage
from m2scale.errors import UserError

_AR_MAGIC, _AR_HEADER = 8, 60  # bytes, in the ar format of a Debian package


def find_package(source: str, name: str, version: str) -> str:
    """A folder may hold any revision. A server's files cannot be listed."""
    found = [] if storage.is_web(source) else storage.glob(f"{source}/{name}_*.deb")
    return max(found, default=f"{source}/{name}_{version}_all.deb")


def files_in(package: str, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], bytes]]:
    """The match and the content of each file whose path has the pattern."""
    content = storage.read_bytes(package)
    try:
        with tarfile.open(fileobj=io.BytesIO(_data_archive(content))) as tar:
            for member in tar:
                if (found := pattern.search(member.name)) and member.isfile() and (file := tar.extractfile(member)):
                    yield found, file.read()
    except (ValueError, *DAMAGE) as error:
        raise UserError(f"{package} is damaged, or is not a Debian package: {error}") from None


def _data_archive(package: bytes) -> bytes:
    """The tar archive with a Debian package's files."""
    start = _AR_MAGIC
    while True:
        header, start = package[start : start + _AR_HEADER], start + _AR_HEADER
        size = int(header[48:58])  # a ValueError past the end
        if size < 0:
            raise ValueError("a member has a negative size")
        if header.startswith(b"data.tar"):
            return package[start : start + size]
        start += size + size % 2
