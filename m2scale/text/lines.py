"""The lines of a stream, in bounded memory, given on as soon as the input pauses."""

import io
import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import IO

from m2scale.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
ENCODING_ADVICE = "Name the encoding that it was saved in with --encoding, such as cp1252 or utf-16."

_CHUNK_LINES, _CHUNK_CHARACTERS = 4096, 1 << 20
_PAUSE_SECONDS = 0.02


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


def stdin_lines(encoding: str) -> Iterator[str | None]:
    # A file object of its own: Python aborts at exit if a thread still waits on sys.stdin's.
    unbuffered = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    return _with_pauses(split_lines(unbuffered, "The input", encoding, ENCODING_ADVICE))


def chunks_of(lines: Iterable[str | None]) -> Iterator[list[str]]:
    """A chunk ends when it is full, or at a pause."""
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
