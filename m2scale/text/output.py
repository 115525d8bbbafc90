"""What the translate command writes, here and in an export."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from m2scale.errors import UserError
from m2scale.text.formats import Document
from m2scale.text.items import without_tags
from m2scale.text.lines import chunks_of
from m2scale.text.translation import Translation

log = logging.getLogger(__name__)

Found = dict[str, list[list[Translation]]]
Candidates = Callable[[list[str]], Found]


def translated_lines(candidates: Candidates, lines: Iterable[str | None], as_json: bool) -> Iterator[bytes]:
    """A line for each line: a column for each target, or every candidate with its score and its warnings."""
    return written_lines(map(candidates, chunks_of(lines)), as_json)


def written_lines(chunks: Iterable[Found], as_json: bool) -> Iterator[bytes]:
    """At the end, the lines with a warning are counted on stderr."""
    tally = _Tally()
    for found in chunks:
        rows = [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]
        for row in rows:
            tally.add([warning for best, *_ in row.values() for warning in best.warnings], f"line {tally.seen + 1}")
        yield "".join(f"{_as_json(row) if as_json else _as_columns(row)}\n" for row in rows).encode()
    tally.report("lines", "" if as_json else " --n-best 1 lists them all.")


def translated_document(candidates: Candidates, document: Document, targets: Sequence[str], as_json: bool) -> bytes:
    if as_json or len(targets) > 1:
        raise UserError("A file with markup takes one translation. Leave --n-best out, and name one language.")
    found, tally = [best for best, *_ in candidates(document.lines)[targets[0]]], _Tally()
    for best in found:
        tally.add(best.warnings, f"{without_tags(best.text).strip()!r:.50}" if best.warnings else "")
    tally.report("texts")
    return document.write([best.text for best in found], targets[0])


class _Tally:
    def __init__(self) -> None:
        self.seen, self._doubtful, self._first = 0, 0, ""

    def add(self, warnings: Sequence[str], place: str) -> None:
        self.seen, self._doubtful = self.seen + 1, self._doubtful + bool(warnings)
        if warnings and not self._first:
            self._first = f"{place}: {warnings[0]}"

    def report(self, things: str, advice: str = "") -> None:
        if self._doubtful:
            log.warning("Check %d of %d %s. The first is %s%s", self._doubtful, self.seen, things, self._first, advice)


def _as_json(row: dict[str, list[Translation]]) -> str:
    listed = {code: [each._asdict() | {"warnings": each.warnings} for each in own] for code, own in row.items()}
    return json.dumps(listed, ensure_ascii=False)


def _as_columns(row: dict[str, list[Translation]]) -> str:
    """A tab in an indent would start another column."""
    return "\t".join(best.text.expandtabs(4) if len(row) > 1 else best.text for best, *_ in row.values())
