"""SubRip subtitles. Only the cues' text changes: numbers, times and line ends are copied."""

import re
from collections.abc import Iterator
from itertools import groupby

from m2scale.text.formats import Document
from m2scale.text.formats.cues import cue_pieces, written_cue
from m2scale.text.formats.segments import Piece, Segment, joined, lines_of, parts_of
from m2scale.text.formats.text import decoded, rows_of

_TIMES = re.compile(r"\s*+-?\d++[:.,][\d:.,，．：]++\s*+-[- ]?>\s*+-?\d")
_NUMBER = re.compile(r"[\s\ufeff]*+\d++\s*+")


def read(content: bytes, encoding: str) -> Document:
    mark, text = decoded(content, encoding)
    parts = parts_of(_pieces(rows_of(text)))

    def write(translations: list[str], language: str) -> bytes:
        return (mark + joined(parts, iter(translations), _written)).encode()

    return Document(lines_of(parts), write)


def _pieces(rows: list[tuple[str, str]]) -> Iterator[Piece]:
    """Players take a cue with no number, with a blank line in its text, or with none after it, and so do we."""
    is_times = [*(bool(_TIMES.match(line)) for line, _ in rows), False]
    is_text = [
        bool(line.strip()) and not is_times[number] and not (is_times[number + 1] and _NUMBER.fullmatch(line))
        for number, (line, _) in enumerate(rows)
    ]
    first_cue = is_times.index(True) if True in is_times else len(rows)
    for holds_text, group in groupby(range(len(rows)), is_text.__getitem__):
        first, *others = group
        own = rows[first : first + 1 + len(others)]
        if not holds_text:
            yield Piece("block", "".join(line + end for line, end in own))
        elif first < first_cue or (others and not is_times[first - 1] and _NUMBER.fullmatch(own[0][0])):
            raise ValueError(f"line {first + 1} starts no cue with times such as 00:00:01,000 --> 00:00:02,500")
        else:
            yield from cue_pieces(own, lambda text: [Piece("text", text, text)] * bool(text))


def _written(segment: Segment, translation: str) -> str:
    return written_cue(segment, translation, str)
