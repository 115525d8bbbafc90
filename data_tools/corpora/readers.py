"""Every corpus format as rows of aligned text."""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as parquet

from data_tools.corpora import archives
from data_tools.corpora.aligned import aligned_rows
from data_tools.corpora.documents import in_documents
from data_tools.corpora.lines import open_bytes, read_lines
from data_tools.corpora.rows import EXPECTED, PEEKED_ROWS, Row, missing_language, unless_mostly_malformed
from data_tools.corpora.sources import Source
from data_tools.corpora.tmx import read_units
from data_tools.corpora.tsv import tsv_lines, tsv_rows
from m2scale import storage
from m2scale.data.prepared import read_hashed_table
from m2scale.errors import UserError
from m2scale.languages.codes import find_code, in_several_scripts, is_language, looks_like_code, plain_codes
from m2scale.media.files import Attached
from m2scale.text.lines import MAX_LINE_CHARACTERS

_IDENTIFIER = re.compile(r"[!-~]*\d[!-~]*")


class _Record(NamedTuple):
    line: int
    texts: dict[str, Any] | str  # by the file's own codes; or a malformed line
    document: Any = None


def with_languages(source: Source) -> Source:
    """The source with its languages, which are read from the file if the config leaves them out."""
    if source.languages:
        return source
    codes = codes_in(source)
    if not codes:
        raise UserError(
            f"{source.files[0]} does not name its languages. It should be {EXPECTED[source.format]}; "
            "name them with languages: [en, de]."
        )
    keep_regions = source.format in ("jsonl", "parquet")  # keys there are chosen by people, not by a tool's locale
    return replace(source, languages=tuple(codes if keep_regions else plain_codes(codes)))


def read_rows(source: Source) -> Iterator[Row]:
    """The rows that `source.lines` selects. The files are always read to their ends, so that damage shows."""
    source = source.downloaded()
    readers = {"text": aligned_rows, "tsv": tsv_rows, "synthetic": _synthetic_rows}
    rows = readers.get(source.format, _keyed_rows)(source)
    rows = in_documents(rows, source) if source.documents else rows
    rows = map(partial(_with_absolute_media_path, source), rows) if source.media and not source.voices else rows
    chosen = source.line_slice
    yield from islice(rows, chosen.start, chosen.stop, chosen.step)
    for _ in rows:
        pass


def _with_absolute_media_path(source: Source, row: Row) -> Row:
    place, texts = source.languages.index(source.media), list(row.texts)
    if texts[place].strip() and not isinstance(texts[place], Attached):
        listing = source.files[place if source.format == "text" else 0]
        texts[place] = storage.absolute(texts[place].strip(), source.folder or storage.parent(listing))
    return row._replace(texts=texts)


def _synthetic_rows(source: Source) -> Iterator[Row]:
    for file in source.files:
        for row in read_hashed_table(file).to_pylist():
            yield Row(row["line"], (row["source"], row["target"]), row["origin"])


def _keyed_rows(source: Source) -> Iterator[Row]:
    def row(record: _Record) -> Row:
        if isinstance(record.texts, str):
            return Row(record.line, blank, None, record.texts)
        keys = tuple(record.texts)
        if keys not in chosen:
            chosen.clear()
            named = [str(name) if name in keys else None for name in source.columns]
            chosen[keys] = named or [find_code(language, keys) for language in source.languages]
            _check_scripts(source, chosen[keys], seen, record.line)
        texts = ["" if code is None or record.texts[code] is None else record.texts[code] for code in chosen[keys]]
        if source.media:
            texts = [_attached(cell, source, record.line) if isinstance(cell, dict) else cell for cell in texts]
        if not all(isinstance(text, str) and _is_unicode(text) for text in texts):
            return Row(record.line, blank, None, ascii(record.texts))
        if any(len(text) > MAX_LINE_CHARACTERS for text in texts):
            raise UserError(f"{source.files[0]}, record {record.line}: over {MAX_LINE_CHARACTERS:,} characters.")
        document = None if record.document is None else str(record.document).encode(errors="replace").decode()
        return Row(record.line, texts, document)

    chosen: dict[tuple[str, ...], list[str | None]] = {}
    blank, seen = [""] * len(source.languages), dict[str, str]()
    yield from unless_mostly_malformed(map(row, _records(source)), source)
    if chosen and len(seen) < len(source.languages):
        raise missing_language(source, list(next(iter(chosen))) if source.columns else codes_in(source))


def _check_scripts(source: Source, codes: list[str | None], seen: dict[str, str], line: int) -> None:
    """Refuse a language that gets text in two scripts. `seen` has the first code that served each language."""
    for language, code in zip(source.languages, codes, strict=True):
        if code and (first := seen.setdefault(language, code)) != code and in_several_scripts([first, code]):
            raise UserError(
                f"{source.files[0]}, record {line}: {language} would get text in different scripts, from {first} and "
                f"{code}. Name one of those in 'languages', or each as a language of its own."
            )


def _attached(cell: dict[str, Any], source: Source, line: int) -> Any:
    """The content or else the path of an audio or image cell, in Hugging Face's layout."""
    content = cell.get("bytes")
    return Attached(f"{source.files[0]}, record {line}", content) if isinstance(content, bytes) else cell.get("path")


def _is_unicode(text: str) -> bool:
    """Whether the text has no lone surrogate, which JSON can spell but which is no character."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def _records(source: Source) -> Iterator[_Record]:
    location = source.files[0]
    if source.format == "tmx":
        return (_Record(number, *unit) for number, unit in enumerate(read_units(location, source.encoding), start=1))
    if source.format == "parquet":
        return (_translation(number, item, source) for number, item in enumerate(_parquet_items(source), start=1))
    lines = enumerate(read_lines(location, source.encoding), start=1)
    return (_json_record(number, line, source) for number, line in lines if line.strip())


def _json_record(number: int, line: str, source: Source) -> _Record:
    try:
        item = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        item = None
    return _translation(number, item, source) if isinstance(item, dict) else _Record(number, line)


def _translation(number: int, item: dict[str, Any], source: Source) -> _Record:
    """Hugging Face's layout, or the languages as the record's own keys."""
    texts = item.get("translation", item) or {}
    if source.columns or source.media:  # these may stand beside the translations
        texts = item | texts if isinstance(texts, dict) else item
    return _Record(number, texts if isinstance(texts, dict) else ascii(texts), item.get("document", item.get("doc_id")))


def _parquet_items(source: Source) -> Iterator[dict[str, Any]]:
    location = source.files[0]
    try:
        with _seekable(location) as path, parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=16 if source.media else 1024):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{location} is damaged or is not Parquet: {error}") from None


@contextmanager
def _seekable(location: str) -> Iterator[str]:
    """A local path. Parquet is read out of order, which a file in an archive does not allow."""
    if not archives.member_at(location):
        yield storage.local_copy(location, storage.stamp(location) or "")
        return
    with tempfile.NamedTemporaryFile(dir=storage.cache_folder()) as copy:
        with open_bytes(location) as file:
            shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name


def codes_in(source: Source) -> list[str]:
    """The language codes that a file gives its own columns."""
    columns: dict[str, list[Any]] = defaultdict(list)
    if source.format == "tsv":
        header, *rows = [cells for _, cells in islice(tsv_lines(source), PEEKED_ROWS)] or [[]]
        if all(map(looks_like_code, header)):
            columns.update({code: [row[n] for row in rows if n < len(row)] for n, code in enumerate(header)})
    else:
        for record in islice(_records(source), PEEKED_ROWS):
            if isinstance(record.texts, dict):
                for code, text in record.texts.items():
                    columns[code].append(text)
    return [code for code, values in columns.items() if is_language(code) and not _are_identifiers(values)]


def _are_identifiers(values: list[Any]) -> bool:
    """Whether a column holds identifiers. `id` and `no` are Indonesian and Norwegian only if they hold text."""
    filled = [value for value in values if value not in (None, "")]
    return bool(filled) and all(not isinstance(value, str) or _IDENTIFIER.fullmatch(value) for value in filled)
