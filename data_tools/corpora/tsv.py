"""Tab-separated values. A quote is text, except where only a spreadsheet can have put it."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from statistics import mode

from data_tools.corpora.lines import read_lines
from data_tools.corpora.rows import Row, missing_language, unless_mostly_malformed
from data_tools.corpora.sources import Source
from m2scale.errors import UserError
from m2scale.languages.codes import find_code, looks_like_code

_HEADER_LINES = 10
_LINES_IN_A_CELL = 50
_SPREADSHEET_CELL = re.compile(r'"(?:[^"]|"")*"')

Line = tuple[int, list[str]]  # its number and its cells


def tsv_lines(source: Source) -> Iterator[Line]:
    """Each non-blank line's number and cells."""
    lines = enumerate(read_lines(source.files[0], source.encoding), start=1)
    return ((number, line.split("\t")) for number, line in lines if line.strip())


def tsv_rows(source: Source) -> Iterator[Row]:
    lines = tsv_lines(source)
    top = list(islice(lines, _HEADER_LINES))
    if _is_all_quoted([cells for _, cells in top]):
        raise UserError(f"{source.files[0]} has every cell in quotes, but TSV has no quoting. Save it without them.")
    header_line, columns, width = _columns(source, top)
    blank = [""] * len(columns)
    rows = (
        Row(number, [_unquoted(cells[i]) for i in columns])
        if len(cells) == width and number > header_line
        else Row(number, blank, None, "\t".join(cells))
        for number, cells in _rejoined(chain(top, lines), width)
        if number != header_line
    )
    return unless_mostly_malformed(rows, source)


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting. Only a quoted cell whose inner quotes are all doubled counts as such."""
    return cell[1:-1].replace('""', '"') if '""' in cell[1:-1] and _SPREADSHEET_CELL.fullmatch(cell) else cell


def _rejoined(lines: Iterator[Line], width: int) -> Iterator[Line]:
    """Rejoin a quoted cell that spans lines, if those lines otherwise have the wrong number of cells."""
    ahead = deque[Line]()
    while line := ahead.popleft() if ahead else next(lines, None):
        number, cells = line
        if cells[-1].startswith('"') and cells[-1].count('"') % 2:
            ahead.extend(islice(lines, _LINES_IN_A_CELL - len(ahead)))
            if joined := _quoted_record([cells, *(later for _, later in ahead)], width):
                cells, taken = joined
                for _ in range(taken - 1):
                    ahead.popleft()
        yield number, cells


def _quoted_record(lines: list[list[str]], width: int) -> tuple[list[str], int] | None:
    """The first record by a spreadsheet's rules, and the number of lines that it takes."""
    reader = csv.reader(("\t".join(cells) + "\n" for cells in lines), "excel-tab", strict=True)
    try:
        record = next(reader)
    except csv.Error:
        return None
    is_whole = len(record) == width and not any("\t" in cell for cell in record)
    return (record, reader.line_num) if is_whole and any(len(c) != width for c in lines[: reader.line_num]) else None


def _is_all_quoted(rows: list[list[str]]) -> bool:
    """Whether a spreadsheet quoted every cell. A single quoted row may be only direct speech."""
    quoted = [all(re.fullmatch(r'(".*")?', cell) for cell in cells) for cells in rows]
    return len(rows) > 1 and quoted[0] and (all(quoted) or all(looks_like_code(cell[1:-1]) for cell in rows[0]))


def _columns(source: Source, top: list[Line]) -> tuple[int, list[int], int]:
    """The header's line or 0, each language's column, and the cells in a row. A title may stand above the header."""
    given = [column - 1 for column in source.columns if isinstance(column, int)]
    if names := [column.lower() for column in source.columns if isinstance(column, str)]:
        for number, cells in top:
            if set(names) <= set(header := [cell.strip().lower() for cell in cells]):
                return number, list(map(header.index, names)), len(cells)
        raise missing_language(source, top[0][1] if top else [])
    for number, cells in top:
        named = [find_code(language, cells) for language in source.languages]
        if all(named):
            found = [cells.index(code or "") for code in named]
            if given not in ([], found):
                raise UserError(
                    f"{source.files[0]}, line {number}: this header disagrees with 'columns'. Leave that out."
                )
            return number, found, len(cells)
    first, count = top[0][1] if top else [], len(source.languages)
    if given:
        return 0, given, max(max(given) + 1, mode(len(cells) for _, cells in top) if top else 0)
    if any(find_code(language, first) for language in source.languages) and all(map(looks_like_code, first)):
        raise missing_language(source, first)
    ends_with_tab = len(first) > count and not any(cell for _, cells in top for cell in cells[count:])
    return 0, list(range(count)), len(first) if ends_with_tab else count
