"""The `warnings` of a reply: what the text pipeline could neither confirm nor repair, line by line."""

from typing import Any

from m2scale.serving.batcher import Candidates
from m2scale.text.items import without_tags

_QUOTED_CHARACTERS = 120


def report(number: int, line: str, message: str) -> dict[str, Any]:
    """It quotes the start of the line, since in a file the number counts segments and not the file's own lines."""
    text = " ".join(without_tags(line[: 10 * _QUOTED_CHARACTERS]).split())
    quoted = text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}…"
    return {"line": number, "source": quoted, "message": message}


def line_reports(lines: list[str], candidates: Candidates) -> list[dict[str, Any]]:
    """The warnings of each line's best translation. Lines count from 1."""
    numbered = enumerate(zip(lines, candidates, strict=True), start=1)
    return [report(number, line, message) for number, (line, options) in numbered for message in options[0].warnings]
