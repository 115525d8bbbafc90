"""The lines of a text file, in bounded memory. The file may be compressed, in an archive, or a test set in SGML."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from data_tools.corpora import archives
from data_tools.corpora.sgm import Segment, read_segments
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
_PACKING = re.compile(rf"(?:{archives.EXTENSION}|(?i:\.(?:{'|'.join(DECOMPRESSORS)})))$")
_CORPUS_ADVICE = "Set the corpus's 'encoding' to the one that it was saved in, such as cp1252 or utf-16."


def unpacked_name(name: str) -> str:
    """Without the extension of an archive or a compression."""
    return _PACKING.sub("", name, count=1)


def content_name(location: str) -> str:
    """The name of the file that is read: for an archive, that of the file in it."""
    member = archives.member_at(location)
    return member.name if member else storage.file_name(location)


def is_sgm(location: str) -> bool:
    return unpacked_name(content_name(location)).lower().endswith((".sgm", ".sgml"))


@contextmanager
def open_bytes(location: str) -> Iterator[IO[bytes]]:
    """The file's content. Its extension says whether it is compressed."""
    member = archives.member_at(location)
    name = member.name if member else storage.file_name(location)
    if member and archives.is_archive(name):
        raise UserError(f"{member.archive} has another archive in it, {name}. Unpack the outer one first.")
    decompress = DECOMPRESSORS.get(name.rpartition(".")[2].lower(), lambda file: file)
    try:
        with archives.open_member(member) if member else storage.open_read(location) as file:
            yield decompress(file)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {location}: {error.strerror or error}. Check the path.") from None
    except archives.DAMAGE as error:
        raise UserError(f"{location} is damaged or cut short: {error}. Fetch it again.") from None


def read_lines(location: str, encoding: str = "utf-8", advice: str = _CORPUS_ADVICE) -> Iterator[str]:
    """The lines of an .sgm file are its segments."""
    if is_sgm(location):
        yield from (segment.text for segment in sgm_segments(location, encoding, advice))
    else:
        yield from _raw_lines(location, encoding, advice)


def sgm_segments(location: str, encoding: str, advice: str = _CORPUS_ADVICE) -> Iterator[Segment]:
    return read_segments(_raw_lines(location, encoding, advice), location)


def _raw_lines(location: str, encoding: str, advice: str) -> Iterator[str]:
    with open_bytes(location) as file:
        yield from split_lines(file, location, encoding, advice)
