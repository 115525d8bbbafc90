"""The lines of a text file, compressed or not, in bounded memory."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from m2scale import storage
from m2scale.errors import UserError
from m2scale.text.lines import split_lines

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_CORPUS_ADVICE = "Set the corpus's 'encoding' to the one that it was saved in, such as cp1252 or utf-16."


@contextmanager
def open_bytes(location: str) -> Iterator[IO[bytes]]:
    """The file's content. Its extension says whether it is compressed."""
    decompress = DECOMPRESSORS.get(storage.file_name(location).rpartition(".")[2].lower(), lambda file: file)
    try:
        with storage.open_read(location) as file:
            yield decompress(file)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {location}: {error.strerror or error}. Check the path.") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{location} is damaged or cut short: {error}. Fetch it again.") from None


def read_lines(location: str, encoding: str = "utf-8", advice: str = _CORPUS_ADVICE) -> Iterator[str]:
    with open_bytes(location) as file:
        yield from split_lines(file, location, encoding, advice)
