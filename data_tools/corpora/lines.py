"""The lines of a text file, compressed or not, in bounded memory."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from m2scale import storage
from m2scale.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000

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


def split_lines(file: IO[bytes], name: str, encoding: str, advice: str) -> Iterator[str]:
    """Only LF ends a line: any other separator may stand inside one side of a pair, and would misalign the rest."""
    # surrogateescape defers a decoding error to the line that has it.
    try:
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="\n")
    except LookupError:
        raise UserError(f"'{encoding}' is not a text encoding. Use a name such as utf-8, utf-16 or cp1252.") from None
    number = 1
    try:
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            if not line.endswith("\n"):
                _check_unended(line, number, name)
            if not line.isascii():
                line.encode()
            if number == 1 and 4 * line.count("\0") > len(line):  # UTF-16 with no byte-order mark
                raise UnicodeError
            yield (line.removeprefix("\ufeff") if number == 1 else line).rstrip("\r\n")
            number += 1
    except UnicodeError:
        raise UserError(f"{name}, line {number}: this is not {encoding} text. {advice}") from None


def _check_unended(line: str, number: int, name: str) -> None:
    if number == 1 and "\r" in line.strip():
        raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(
            f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters, the limit for a line. "
            "Is this a file with one sentence a line?"
        )
