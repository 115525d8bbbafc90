"""SubRip subtitles. A cue is one line, or one for each speaker, and keeps its number of rows."""

import re
from itertools import accumulate

import srt

from m2scale.text.formats import Document

_SPEAKER = re.compile(r"[-–—]\s*")
_SPACE_OUTSIDE_TAGS = re.compile(r" (?![^<>]*>)")


def read(content: bytes, encoding: str) -> Document:
    text = content.decode(encoding).removeprefix("\ufeff")
    try:
        cues = list(srt.parse(text))
    except srt.SRTParseError as error:
        raise ValueError(f"this is no cue: {error.unmatched_content.strip()!r:.80}") from None
    turns = [_turns(cue.content) for cue in cues]

    def write(translations: list[str], language: str) -> bytes:
        pending = iter(translations)
        for cue, own in zip(cues, turns, strict=True):
            cue.content = "\n".join(dash + _wrapped(next(pending), len(rows)) for dash, rows in own)
        return srt.compose(cues, reindex=False, eol="\r\n" if "\r\n" in text else "\n").encode()

    return Document([" ".join(rows) for own in turns for _, rows in own], write)


def _turns(content: str) -> list[tuple[str, list[str]]]:
    """Each speaker's dash and rows."""
    turns: list[tuple[str, list[str]]] = []
    for row in content.splitlines():
        if (dash := _SPEAKER.match(row)) or not turns:
            turns.append((dash[0] if dash else "", []))
        turns[-1][1].append(row[dash.end() if dash else 0 :])
    return turns


def _wrapped(text: str, rows: int) -> str:
    words, lines = _SPACE_OUTSIDE_TAGS.split(text), [list[str]() for _ in range(rows)]
    for word, end in zip(words, accumulate(len(word) + 1 for word in words), strict=True):
        lines[int(rows * (end - len(word) / 2 - 1) / (len(text) + 1))].append(word)
    return "\n".join(" ".join(line) for line in lines if line)
