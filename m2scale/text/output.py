"""What the translate command writes, here and in an export."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from m2scale.errors import UserError
from m2scale.text.formats import Document
from m2scale.text.lines import chunks_of
from m2scale.text.pipeline import Translation

Candidates = Callable[[list[str]], dict[str, list[list[Translation]]]]


def translated_lines(candidates: Candidates, lines: Iterable[str | None], as_json: bool) -> Iterator[bytes]:
    """A line for each line: a column for each target, or every candidate with its score."""
    for chunk in chunks_of(lines):
        yield written_lines(candidates(chunk), as_json)


def written_lines(found: dict[str, list[list[Translation]]], as_json: bool) -> bytes:
    rows = (dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True))
    return "".join(f"{_as_json(row) if as_json else _as_columns(row)}\n" for row in rows).encode()


def translated_document(candidates: Candidates, document: Document, targets: Sequence[str], as_json: bool) -> bytes:
    if as_json or len(targets) > 1:
        raise UserError("A file with markup takes one translation. Leave --n-best out, and name one language.")
    return document.write([best.text for best, *_ in candidates(document.lines)[targets[0]]], targets[0])


def _as_json(row: dict[str, list[Translation]]) -> str:
    return json.dumps({code: [option._asdict() for option in own] for code, own in row.items()}, ensure_ascii=False)


def _as_columns(row: dict[str, list[Translation]]) -> str:
    return "\t".join(best.text for best, *_ in row.values())
