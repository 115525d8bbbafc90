"""Gives rows their documents: from a line-aligned file of ids, or by blank lines."""

from collections.abc import Iterator
from itertools import zip_longest

from data_tools.corpora.lines import read_lines
from data_tools.corpora.rows import Row
from data_tools.corpora.sources import BLANK_LINES, Source
from m2scale.errors import UserError


def in_documents(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    return _between_blank_lines(rows, source) if source.documents == BLANK_LINES else _with_ids(rows, source)


def _between_blank_lines(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    """Split rows into documents at lines that are blank in every language. Each is named by its first line."""
    first = last = -1
    for row in rows:
        if row.malformed is not None or any(map(str.strip, row.texts)):
            first, last = first if row.line == last + 1 else row.line, row.line
            yield row._replace(document=f"line {first}")


def _with_ids(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    for row, name in zip_longest(rows, read_lines(source.documents, source.encoding)):
        if row and name is not None:
            yield row._replace(document=name.strip() or None)
        elif (name and name.strip()) or (row and any(map(str.strip, row.texts))):
            side = "fewer" if row else "more"
            raise UserError(f"{source.documents} has {side} lines than {source.files[0]} has rows. It needs one each.")
