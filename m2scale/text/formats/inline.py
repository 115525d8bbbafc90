"""A format's inline markup travels through a translation as numbered tags."""

import re
from collections.abc import Iterator
from typing import Literal

from m2scale.text.items import OWN_TAG

MAX_DEPTH = 256  # of a file's elements
Kind = Literal["open", "close", "single"]
_OWN = re.compile(rf"<(/?){OWN_TAG}(\d+)(/?)>")


def tag(kind: Kind, number: int) -> str:
    return f"<{'/' * (kind == 'close')}{OWN_TAG}{number}{'/' * (kind == 'single')}>"


def as_text(text: str | None) -> str:
    return " ".join(re.split(r"[ \t\r\n]+", (text or "").replace(OWN_TAG, "")))


def parts_of(line: str) -> Iterator[str | tuple[Kind, int]]:
    place = 0
    for match in _OWN.finditer(line):
        yield line[place : match.start()]
        yield "close" if match[1] else "single" if match[3] else "open", int(match[2])
        place = match.end()
    yield line[place:]


def with_margins(original: str, translation: str) -> str:
    """With the white space that the original has at its ends."""
    start, end = len(original) - len(original.lstrip()), len(original.rstrip())
    return original[:start] + translation.strip() + original[end:] if end else original
