"""Cuts a source into parts of text, which the later stages take in parallel."""

from contextlib import suppress
from functools import partial
from itertools import islice

import pyarrow as pa

from data_tools.corpora.readers import read_rows
from data_tools.corpora.rows import Row
from data_tools.corpora.sources import Source
from data_tools.prepare.store import Result, Store
from m2scale import storage
from m2scale.errors import UserError
from m2scale.media.files import attach

PART_ROWS = 100_000
FEATURED_PART_ROWS = 500  # a row's features are thousands of times its tokens
_PART_CHARACTERS = 32_000_000
_CHUNK_ROWS = 20  # rows between two looks at the part's size


def text_column(language: str) -> str:
    return f"text.{language}"


def split_source(store: Store, source: Source, stamps: list[str], part_rows: int | None = None) -> Result:
    """`stamps` is not read: as an argument, it makes a changed file a new job."""
    rows, files = read_rows(source), []
    part_rows = FEATURED_PART_ROWS if source.media else part_rows
    if source.media and not source.voices:
        rows = map(partial(_with_content, source.languages.index(source.media)), rows)
    part: list[Row] = []
    characters = 0
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        part += chunk
        characters += sum([len(text) for row in chunk for text in row.texts]) + sum(
            len(r.malformed or "") for r in chunk
        )
        characters += sum(len(getattr(text, "content", b"")) for row in chunk if source.media for text in row.texts)
        if len(part) >= (part_rows or PART_ROWS) or characters >= _PART_CHARACTERS:
            files.append(_write(store, source, part))
            part, characters = [], 0
    return {"files": [*files, _write(store, source, part)] if part else files}


def _with_content(place: int, row: Row) -> Row:
    """Only this process is sure to see the user's files. One that cannot be read is found damaged later."""
    texts = list(row.texts)
    with suppress(UserError):
        texts[place] = attach(texts[place]) if texts[place].strip() else ""
    return row._replace(texts=texts)


def first_release_split(store: Store, source: Source, stamps: list[str | None]) -> Result | None:
    """The rows that the readers of format 1 made of these very files. A run that began with them goes on with them."""
    described = {key: getattr(source, key) for key in ("format", "files", "languages", "lines", "encoding")}
    earlier = [
        stamp if storage.is_remote(file) else (stamp or "").rpartition(" ")[0]
        for file, stamp in zip(source.files, stamps, strict=False)
    ]
    return store.recall(split_source, (described, earlier))


def _write(store: Store, source: Source, rows: list[Row]) -> str:
    columns = {
        "line": pa.array([row.line for row in rows], pa.int64()),
        "document": pa.array([row.document for row in rows], pa.string()),
        "malformed": pa.array([row.malformed for row in rows], pa.string()),
    }
    for place, language in enumerate(source.languages):
        columns[text_column(language)] = pa.array([row.texts[place] for row in rows], pa.string())
        if language == source.media and not source.voices:
            columns["content"] = pa.array([getattr(row.texts[place], "content", b"") for row in rows], pa.binary())
    return store.put_table("text", columns)
