"""A command's input and output: the standard streams, files or URIs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from data_tools.corpora.lines import open_bytes, read_lines
from m2scale import storage
from m2scale.storage.output import open_output
from m2scale.text.formats import MAX_FILE_BYTES
from m2scale.text.glossary import read_terms
from m2scale.text.lines import ENCODING_ADVICE, stdin_lines


def input_lines(location: str | None, encoding: str) -> Iterator[str | None]:
    if location in (None, "-"):
        return stdin_lines(encoding)
    return read_lines(storage.absolute(location or ""), encoding, ENCODING_ADVICE)


def input_bytes(location: str | None) -> bytes:
    """The input's bytes, up to one more than a document may have."""
    if location in (None, "-"):
        return sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    with open_bytes(storage.absolute(location or "")) as file:
        return file.read(MAX_FILE_BYTES + 1)


def read_glossary(location: str, encoding: str, direction: Sequence[str] = ()) -> dict[str, str]:
    return read_terms(read_lines(storage.absolute(location), encoding, ENCODING_ADVICE), location, direction)


@contextmanager
def output_file(location: str | None) -> Iterator[IO[bytes]]:
    """stdout, or the named file."""
    if location in (None, "-"):
        yield sys.stdout.buffer
    else:
        with open_output(location or "") as file:
            yield file
