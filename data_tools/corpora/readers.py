"""Every corpus format as rows of aligned text."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as parquet

from data_tools.corpora.codes import find_code, looks_like_code, plain_codes
from data_tools.corpora.lines import MAX_LINE_CHARACTERS, read_lines
from data_tools.corpora.sources import Source
from data_tools.corpora.synthetic import read_shard
from data_tools.corpora.tmx import read_units
from m2scale import storage
from m2scale.config.values import LANGUAGE_CODE
from m2scale.errors import UserError

_PEEKED_RECORDS = 1000  # how far into a file its languages are looked for
_HEADER_LINES = 10
_EXPECTED = {
    "tsv": "tab-separated text with one column for each language, or with a header that names their columns",
    "jsonl": 'JSON Lines such as {"translation": {"en": "...", "de": "..."}}',
    "parquet": "Parquet with a 'translation' column, or a text column for each language",
    "tmx": "TMX with translation units",
}


class Row(NamedTuple):
    line: int  # from 1; in Parquet and TMX, the record's number
    texts: Sequence[str]  # in the order of the source's languages
    document: str | None = None
    malformed: str | None = None  # the line itself, if it could not be split into its languages


class _Record(NamedTuple):
    line: int
    texts: dict[str, Any] | str  # by the file's own codes; or a malformed line
    document: Any = None


def with_languages(source: Source) -> Source:
    """The source with its languages, which are read from the file if the config leaves them out."""
    if source.languages:
        return source
    codes = [code for code in _codes_in(source) if looks_like_code(code) and LANGUAGE_CODE.fullmatch(code.strip())]
    if not codes:
        raise UserError(
            f"{source.files[0]} does not name its languages. It should be {_EXPECTED[source.format]}; "
            "name them with languages: [en, de]."
        )
    keep_regions = source.format in ("jsonl", "parquet")  # keys there are chosen by people, not by a tool's locale
    return replace(source, languages=tuple(codes if keep_regions else plain_codes(codes)))


def read_rows(source: Source) -> Iterator[Row]:
    """The rows that `source.lines` selects. The files are always read to their ends, so that damage shows."""
    readers = {"text": _aligned_rows, "tsv": _tsv_rows, "synthetic": _synthetic_rows}
    rows = readers.get(source.format, _keyed_rows)(source)
    start, stop, step = (int(part) if part else None for part in [*source.lines.split(":"), ""][:3])
    yield from islice(rows, start, stop, step)
    for _ in rows:
        pass


def _aligned_rows(source: Source) -> Iterator[Row]:
    readers = [read_lines(file, source.encoding) for file in source.files]
    together = zip_longest(*readers)
    for number, texts in enumerate(together, start=1):
        if None in texts:
            _require_only_blank_lines(source, number - 1, chain([texts], together))
            return
        yield Row(number, texts)


def _require_only_blank_lines(source: Source, paired: int, rest: Iterator[Sequence[str | None]]) -> None:
    """Once one file has ended, the others may have nothing more than blank lines."""
    counts, only_blank = [paired] * len(source.files), True
    for texts in rest:
        counts = [count + (text is not None) for count, text in zip(counts, texts, strict=True)]
        only_blank = only_blank and not any(text and text.strip() for text in texts)
    if not only_blank:
        listing = ", but ".join(f"{file} has {count}" for file, count in zip(source.files, counts, strict=True))
        raise UserError(f"Line-aligned files must have as many lines as each other: {listing}. Find where they part.")


def _synthetic_rows(source: Source) -> Iterator[Row]:
    for file in source.files:
        for row in read_shard(file).to_pylist():
            yield Row(row["line"], (row["source"], row["target"]), row["origin"])


def _tsv_lines(source: Source) -> Iterator[tuple[int, list[str]]]:
    """TSV has no quoting. A blank line is no row."""
    lines = enumerate(read_lines(source.files[0], source.encoding), start=1)
    return ((number, line.split("\t")) for number, line in lines if line.strip())


def _tsv_rows(source: Source) -> Iterator[Row]:
    lines = _tsv_lines(source)
    top = list(islice(lines, _HEADER_LINES))
    if _is_all_quoted([cells for _, cells in top]):
        raise UserError(f"{source.files[0]} has every cell in quotes, but TSV has no quoting. Save it without them.")
    header_line, columns, width = _tsv_columns(source, top)
    blank = [""] * len(columns)
    rows = (
        Row(number, [cells[i] for i in columns])
        if len(cells) == width and number > header_line
        else Row(number, blank, None, "\t".join(cells))
        for number, cells in chain(top, lines)
        if number != header_line
    )
    return _unless_mostly_malformed(rows, source)


def _is_all_quoted(rows: list[list[str]]) -> bool:
    """One quoted row is speech. Several, or a quoted header, come from a spreadsheet's export."""
    quoted = [all(re.fullmatch(r'(".*")?', cell) for cell in cells) for cells in rows]
    return len(rows) > 1 and quoted[0] and (all(quoted) or all(looks_like_code(cell[1:-1]) for cell in rows[0]))


def _tsv_columns(source: Source, top: list[tuple[int, list[str]]]) -> tuple[int, list[int], int]:
    """The header's line or 0, each language's column, and the cells in a row. A title may stand above the header."""
    for number, cells in top:
        named = [find_code(language, cells) for language in source.languages]
        if all(named):
            return number, [cells.index(code or "") for code in named], len(cells)
    first, count = top[0][1] if top else [], len(source.languages)
    if any(find_code(language, first) for language in source.languages) and all(map(looks_like_code, first)):
        raise _missing_language(source, first)
    ends_with_tab = len(first) > count and not any(cell for _, cells in top for cell in cells[count:])
    return 0, list(range(count)), len(first) if ends_with_tab else count


def _keyed_rows(source: Source) -> Iterator[Row]:
    def row(record: _Record) -> Row:
        if isinstance(record.texts, str):
            return Row(record.line, blank, None, record.texts)
        keys = tuple(record.texts)
        if keys not in chosen:
            chosen.clear()
            chosen[keys] = [find_code(language, keys) for language in source.languages]
        texts = ["" if code is None or record.texts[code] is None else record.texts[code] for code in chosen[keys]]
        if not all(isinstance(text, str) and _is_unicode(text) for text in texts):
            return Row(record.line, blank, None, ascii(record.texts))
        if any(len(text) > MAX_LINE_CHARACTERS for text in texts):
            raise UserError(f"{source.files[0]}, record {record.line}: over {MAX_LINE_CHARACTERS:,} characters.")
        seen.update(language for language, code in zip(source.languages, chosen[keys], strict=True) if code)
        return Row(
            record.line,
            texts,
            None if record.document is None else str(record.document).encode(errors="replace").decode(),
        )

    chosen: dict[tuple[str, ...], list[str | None]] = {}
    blank, seen = [""] * len(source.languages), set[str]()
    yield from _unless_mostly_malformed(map(row, _records(source)), source)
    if len(seen) < len(source.languages):
        raise _missing_language(source, _codes_in(source))


def _is_unicode(text: str) -> bool:
    """JSON can spell half of a surrogate pair, which is no character."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def _records(source: Source) -> Iterator[_Record]:
    location = source.files[0]
    if source.format == "tmx":
        return (_Record(number, *unit) for number, unit in enumerate(read_units(location), start=1))
    if source.format == "parquet":
        return (_translation(number, item) for number, item in enumerate(_parquet_items(location), start=1))
    lines = enumerate(read_lines(location, source.encoding), start=1)
    return (_json_record(number, line) for number, line in lines if line.strip())


def _json_record(number: int, line: str) -> _Record:
    try:
        item = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        item = None
    return _translation(number, item) if isinstance(item, dict) else _Record(number, line)


def _translation(number: int, item: dict[str, Any]) -> _Record:
    """Hugging Face's layout, or the languages as the record's own keys."""
    texts = item.get("translation", item) or {}
    return _Record(number, texts if isinstance(texts, dict) else ascii(texts), item.get("document", item.get("doc_id")))


def _parquet_items(location: str) -> Iterator[dict[str, Any]]:
    try:
        with parquet.ParquetFile(storage.local_copy(location, storage.stamp(location) or "")) as file:
            for batch in file.iter_batches(batch_size=1024):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{location} is damaged or is not Parquet: {error}") from None


def _codes_in(source: Source) -> list[str]:
    if source.format == "tsv":
        _, header = next(_tsv_lines(source), (0, []))
        return header if all(map(looks_like_code, header)) else []
    records = islice(_records(source), _PEEKED_RECORDS)
    return list(dict.fromkeys(code for record in records if isinstance(record.texts, dict) for code in record.texts))


def _missing_language(source: Source, codes: list[str]) -> UserError:
    wanted, found = ", ".join(source.languages), ", ".join(codes[:20]) or "none"
    return UserError(f"{source.files[0]} should have the languages {wanted}, but has: {found}. Correct 'languages'.")


def _unless_mostly_malformed(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    """A few malformed rows are dropped and reported. When most of the first ones are, the format is wrong."""
    first = list(islice(rows, _PEEKED_RECORDS))
    malformed = [row for row in first if row.malformed is not None]
    if 2 * len(malformed) > len(first):
        raise UserError(
            f"{source.files[0]}, line {malformed[0].line}: this and most other lines are not "
            f"{_EXPECTED[source.format]} ({', '.join(source.languages)}): {malformed[0].malformed!r:.80}"
        )
    return chain(first, rows)
