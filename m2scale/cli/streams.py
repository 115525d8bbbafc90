"""Lines in and out, in bounded memory, answering as soon as the input pauses."""

import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from data_tools.corpora.lines import open_bytes, read_lines, split_lines
from m2scale import storage
from m2scale.storage.output import open_output
from m2scale.text.formats import MAX_FILE_BYTES
from m2scale.text.glossary import read_terms

_CHUNK_LINES, _CHUNK_CHARACTERS = 4096, 1 << 20
_PAUSE_SECONDS = 0.02
ENCODING_ADVICE = "Name the encoding that it was saved in with --encoding, such as cp1252 or utf-16."


def input_chunks(location: str | None, encoding: str) -> Iterator[list[str]]:
    """Lines from a file or from stdin. A chunk ends when it is full or, on stdin, when no more is waiting."""
    if location in (None, "-"):
        # A file object of its own: Python aborts at exit if a thread still waits on sys.stdin's.
        unbuffered = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
        lines = _with_pauses(split_lines(unbuffered, "The input", encoding, ENCODING_ADVICE))
    else:
        lines = read_lines(storage.absolute(location or ""), encoding, ENCODING_ADVICE)
    chunk, characters = [], 0
    for line in lines:
        if line is not None:
            chunk.append(line)
            characters += len(line)
        if chunk and (line is None or len(chunk) >= _CHUNK_LINES or characters >= _CHUNK_CHARACTERS):
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def input_bytes(location: str | None) -> bytes:
    """One more than a document may have, if there are that many."""
    if location in (None, "-"):
        return sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    with open_bytes(storage.absolute(location or "")) as file:
        return file.read(MAX_FILE_BYTES + 1)


def _with_pauses(lines: Iterator[str]) -> Iterator[str | None]:
    """The lines, with None wherever the next one is slow to come."""
    waiting: queue.Queue[str | Exception | None] = queue.Queue(256)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = waiting.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            yield None
            item = waiting.get()
        if isinstance(item, Exception):
            raise item
        if item is None:
            return
        yield item


def read_glossary(location: str, encoding: str) -> dict[str, str]:
    return read_terms(read_lines(storage.absolute(location), encoding, ENCODING_ADVICE), location)


@contextmanager
def output_file(location: str | None) -> Iterator[IO[bytes]]:
    """stdout, or the named file."""
    if location in (None, "-"):
        yield sys.stdout.buffer
    else:
        with open_output(location or "") as file:
            yield file
