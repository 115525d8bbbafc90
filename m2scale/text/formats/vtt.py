"""WebVTT subtitles. Only the cues' text changes: identifiers, times, settings, notes and styles are copied."""

import re
from collections.abc import Iterator
from itertools import groupby

from m2scale.text.formats import Document
from m2scale.text.formats.cues import cue_pieces, written_cue
from m2scale.text.formats.locales import bcp47
from m2scale.text.formats.markup import escaped, text_pieces
from m2scale.text.formats.segments import Piece, Segment, joined, lines_of, parts_of
from m2scale.text.formats.text import decoded, rows_of

_SIGNATURE = re.compile(r"WEBVTT(?![^ \t\r\n])")
_LANGUAGE = re.compile(r"(Language:[ \t]*)[\w-]+")  # a header that YouTube writes


def read(content: bytes, encoding: str) -> Document:
    mark, text = decoded(content, encoding)
    if not _SIGNATURE.match(text):
        raise ValueError("its first line must start with WEBVTT")
    parts = parts_of(_pieces(rows_of(text)))

    def write(translations: list[str], language: str) -> bytes:
        def spell(piece: Piece) -> str:
            is_header = piece.kind == "block" and piece.value == "header"
            return _LANGUAGE.sub(lambda field: field[1] + bcp47(language), piece.raw) if is_header else piece.raw

        return (mark + joined(parts, iter(translations), _written, spell)).encode()

    return Document(lines_of(parts), write)


def _pieces(rows: list[tuple[str, str]]) -> Iterator[Piece]:
    """As in the standard, a cue's text goes from a line with an arrow to the next such line or empty line."""
    roles, role = [], "header"
    for line, _ in rows:
        role = "times" if "-->" in line else "other" if not line else "text" if role == "times" else role
        roles.append(role)
    for role, group in groupby(zip(roles, rows, strict=True), lambda pair: pair[0]):
        own = [row for _, row in group]
        if role == "text":
            yield from cue_pieces(own, text_pieces)
        else:
            yield Piece("block", "".join(line + end for line, end in own), role)


def _written(segment: Segment, translation: str) -> str:
    return written_cue(segment, translation, escaped)
