"""Cuts a source into parts of text, which the later stages take in parallel."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import pyarrow as pa

from data_tools.corpora.readers import read_rows
from data_tools.corpora.rows import Row
from data_tools.corpora.sources import Source
from data_tools.prepare.store import Result, Store
from m2scale import storage
from m2scale.errors import UserError
from m2scale.media.files import Attached, TooLargeError, attach

PART_ROWS = 100_000
FEATURED_PART_ROWS = 500  # a row's features are thousands of times its tokens
_PART_CHARACTERS = 32_000_000
_CHUNK_ROWS = 20  # rows between two looks at the part's size
_STAMPS_AT_ONCE = 16


def text_column(language: str) -> str:
    return f"text.{language}"


def split_source(store: Store, source: Source, stamps: list[str], part_rows: int | None = None) -> Result:
    """Writes the source's rows in parts, with the content of the recordings or pictures that they name.

    `stamps` is not read: as an argument, it makes a changed file a new job. `media_changed` reads "media".
    """
    rows, files, media = read_rows(source), [], _MediaStamps()
    part_rows = FEATURED_PART_ROWS if source.media else part_rows
    if _names_media(source):
        rows = map(partial(_with_content, source.languages.index(source.media), media), rows)
    part: list[Row] = []
    characters = 0
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        part += chunk
        characters += sum([len(text) for row in chunk for text in row.texts])
        characters += sum(len(row.malformed or "") for row in chunk)
        characters += sum(len(getattr(text, "content", b"")) for row in chunk if source.media for text in row.texts)
        if len(part) >= (part_rows or PART_ROWS) or characters >= _PART_CHARACTERS:
            files.append(_write(store, source, part))
            part, characters = [], 0
    files += [_write(store, source, part)] if part else []
    return {"files": files, "media": media.digest()} if _names_media(source) else {"files": files}


def media_changed(source: Source, result: Result) -> bool:
    """Whether `split_source` should read the source's recordings or pictures again.

    It should if any has changed, appeared or could not be read. If all have been removed, their copies are kept.
    """
    if not _names_media(source):
        return False
    place, media = source.languages.index(source.media), _MediaStamps()
    names = filter(_is_file_name, (row.texts[place] for row in read_rows(source)))
    with ThreadPoolExecutor(_STAMPS_AT_ONCE) as pool:  # in an object store, each stamp is a request
        while some := list(islice(names, FEATURED_PART_ROWS)):
            for stamp in pool.map(_stamp, some) if storage.is_remote(some[0]) else map(_stamp, some):
                media.add(stamp)
    return media.any_exists and media.digest() != result.get("media")


class _MediaStamps:
    """A running hash of the stamps of the files that a source names."""

    def __init__(self) -> None:
        self._hash, self.any_exists = hashlib.sha256(), False

    def add(self, stamp: str | None) -> None:
        self._hash.update(f"{stamp}\n".encode())
        self.any_exists |= stamp is not None

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]


def _names_media(source: Source) -> bool:
    return bool(source.media and not source.voices)


def _is_file_name(cell: str) -> bool:
    """Whether a cell names a file. It may instead be blank, or bring its own content as Parquet's cells do."""
    return bool(cell.strip()) and not isinstance(cell, Attached)


def _stamp(name: str) -> str | None:
    try:
        return storage.stamp(name)
    except (OSError, ValueError, UserError):
        return None


def _with_content(place: int, media: _MediaStamps, row: Row) -> Row:
    """The row with its media file read in, since workers may not see it. An unreadable one is dropped later."""
    texts = list(row.texts)
    if _is_file_name(name := texts[place]):
        stamp = _stamp(name)
        try:
            texts[place] = attach(name)
        except TooLargeError:
            pass
        except UserError:
            stamp = stamp and "unread"  # no file has this stamp, so the next preparation tries again
        media.add(stamp)
    elif not name.strip():
        texts[place] = ""
    return row._replace(texts=texts)


def format_1_split(store: Store, source: Source, stamps: list[str | None]) -> Result | None:
    """The cached split that format 1's readers made of these same files, for a run that began with it."""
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
