"""Expands a config's corpora, with their globs and `for` templates, into the files to read."""

import re
from dataclasses import dataclass, replace
from typing import Any

from data_tools.corpora import archives
from data_tools.corpora.lines import unpacked_name
from data_tools.corpora.synthetic import read_index
from m2scale import storage
from m2scale.config import schema
from m2scale.config.pack import PICTURE
from m2scale.errors import UserError

BLANK_LINES = "blank-lines"
_FORMATS = {"tsv": "tsv", "tab": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet", "tmx": "tmx"}


@dataclass(frozen=True)
class Source:
    """One set of line-aligned files, or one file with all its languages."""

    format: str  # "text" for line-aligned files
    files: tuple[str, ...]
    languages: tuple[str, ...]  # empty until read from a file that names its own
    lines: str = ":"
    encoding: str = "utf-8"
    columns: tuple[int, ...] | tuple[str, ...] = ()  # by name, or in a TSV from 1
    documents: str = ""  # a file with each row's id, or BLANK_LINES
    media: str = ""  # the language whose cells are files
    folder: str = ""  # where their names start; by default where the file that lists them is
    voices: tuple[str, ...] = ()  # with any, those cells are text for these to speak

    @property
    def natural_languages(self) -> tuple[str, ...]:
        """Its languages, without the pictures that go with them."""
        return tuple(code for code in self.languages if code != PICTURE)

    @property
    def stamps(self) -> list[str | None]:
        """A value for each file that changes when the file does."""
        return [archives.stamp(file) for file in (*self.files, self.documents) if file not in ("", BLANK_LINES)]

    @property
    def line_slice(self) -> slice:
        return slice(*(int(part) if part else None for part in self.lines.split(":")))

    @property
    def size(self) -> int:
        """The bytes of its files."""
        return sum(map(archives.size, self.files))

    @property
    def is_one_way(self) -> bool:
        """Whether it tests only the direction from its first language to its second."""
        return False

    def downloaded(self) -> "Source":
        """The same rows, in files that this machine can open. Only a public corpus has anything to fetch."""
        return self


def templates(corpus: schema.Corpus, root: str, key: str) -> list[Source]:
    """One source for each language of `for`, with globs and {pair} still in its paths. No corpus is read."""
    if corpus.file and (index := read_index(storage.absolute(corpus.file, root))):
        return [Source("synthetic", files, pair, corpus.lines) for pair, files in index.items()]
    sources = []
    for language in corpus.each or ["{lang}"]:
        paths = list(corpus.files.values()) if corpus.files else [corpus.file or ""]
        files = tuple(storage.absolute(path.replace("{lang}", language), root) for path in paths)
        languages = tuple(code.replace("{lang}", language) for code in corpus.files or corpus.languages or ())
        if len(set(languages)) < len(languages):
            raise UserError(f"{key}: 'for' has {language}, which the corpus already names. Take it out of 'for'.")
        file_format = "text" if corpus.files else corpus.format or _format_of(files[0], key)
        columns: Any = tuple(corpus.columns or ())
        if columns and file_format not in (("tsv",) if isinstance(columns[0], int) else ("tsv", "jsonl", "parquet")):
            raise UserError(f"{key}: these 'columns' are for TSV, and {files[0]} is {file_format}.")
        if corpus.documents == BLANK_LINES and file_format not in ("text", "tsv", "jsonl"):
            raise UserError(f"{key}: {files[0]} is {file_format}, which has no blank lines to end its documents.")
        documents, folder = (
            path if path in ("", BLANK_LINES) else storage.absolute(path.replace("{lang}", language), root)
            for path in (corpus.documents or "", corpus.folder or "")
        )
        fields = file_format, files, languages, corpus.lines, corpus.encoding, columns, documents
        sources.append(Source(*fields, folder=folder, voices=tuple(corpus.voices)))
    return sources


def known_format(location: str) -> str | None:
    return _FORMATS.get(unpacked_name(storage.file_name(location)).lower().rpartition(".")[2])


def _format_of(location: str, key: str) -> str:
    if found := known_format(location):
        return found
    if archives.is_archive(location):
        raise UserError(
            f"{key}: {location} is an archive. Name a file in it, as in corpus.zip/pairs.tsv, or set 'format'."
        )
    raise UserError(
        f"{key}: the name {location} does not say its format. Set 'format' to tsv, jsonl, parquet or tmx; "
        "or, for plain text, write files: {LANGUAGE: PATH}. A folder must hold a finished back-translation."
    )


def find_files(template: Source, key: str) -> list[Source]:
    """The template's real files. Line-aligned files belong together when their wildcards match the same text."""
    if template.format == "synthetic":
        return [template]
    spellings, pairs = [template.files], ("", "")
    if any("{pair}" in file for file in template.files):
        if len(template.languages) != 2:
            raise UserError(f"{key}: {{pair}} needs a corpus that names exactly two languages.")
        pairs = ("-".join(template.languages), "-".join(reversed(template.languages)))
        spellings = [tuple(file.replace("{pair}", pair) for file in template.files) for pair in pairs]
    if has_ids := template.documents not in ("", BLANK_LINES):  # they are one more line-aligned file
        spellings = [(*paths, template.documents.replace("{pair}", pairs[n])) for n, paths in enumerate(spellings)]
    sources = [
        replace(template, files=files[:-1], documents=files[-1]) if has_ids else replace(template, files=files)
        for patterns in spellings
        for files in _matching_sets(patterns, key)
    ]
    if not sources:
        first = template.files[0]
        raise UserError(f"{key}: there is no file {first}. Check the path, and data.root.{archives.hint(first)}")
    return sources


def _matching_sets(patterns: tuple[str, ...], key: str) -> list[tuple[str, ...]]:
    sides = [{_wildcard_text(pattern, file): file for file in archives.glob(pattern)} for pattern in patterns]
    found = {text: file for side in sides for text, file in side.items()}
    for pattern, side in zip(patterns, sides, strict=True):
        if missing := found.keys() - side.keys():
            other = found[min(missing)]
            raise UserError(
                f"{key}: there is no file {pattern} to go with {other}. Check the path.{archives.hint(pattern)}"
            )
    return [tuple(side[text] for side in sides) for text in sorted(found)]


def _wildcard_text(pattern: str, file: str) -> tuple[str, ...]:
    if file == pattern:
        return ()
    literal_parts = re.split(r"\*|\?|\[[^\]]+\]", pattern)
    match = re.fullmatch("([^/]*)".join(map(re.escape, literal_parts)), file)
    return match.groups() if match else (file,)
