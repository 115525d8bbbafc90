"""A file that the user names as an output. It behaves as in other Unix tools."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import pyarrow as pa

from m2scale import storage
from m2scale.storage.local_output import open_local_output


class _KeptOpen(io.RawIOBase):
    """A file that ignores close(), which pyarrow calls on the file under a compressed stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, content: Any) -> int:
        return self._file.write(content)

    def writable(self) -> bool:
        return True


_COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gz": lambda file: gzip.GzipFile("", "wb", fileobj=file),
    "bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    "xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
    **dict.fromkeys(("zst", "zstd"), lambda file: pa.CompressedOutputStream(_KeptOpen(file), "zstd")),
}


@contextmanager
def open_output(location: str) -> Iterator[IO[bytes]]:
    """Open an output, compressed as its extension says. An existing file is left as it was after an error."""
    compress = _COMPRESSORS.get(location.rpartition(".")[2].lower(), nullcontext)
    open_plain = storage.open_write if storage.is_remote(location) else open_local_output
    with open_plain(storage.absolute(location)) as file, compress(file) as compressed:
        yield compressed
