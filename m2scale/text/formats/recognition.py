"""Tells a file's format by its name, and keeps structured files from being translated as plain lines."""

import re
from collections.abc import Iterable, Iterator

from m2scale.errors import UserError

FORMATS = {  # by extension
    "txt": "text",
    "html": "html",
    "htm": "html",
    "xhtml": "html",
    "xliff": "xliff",
    "xlf": "xliff",
    "srt": "srt",
    "vtt": "vtt",
    "po": "po",
    "pot": "po",
    "md": "markdown",
    "markdown": "markdown",
}
# Corpora are named by language code, so .ts (Tsonga) and .arb (Arabic) are told by their first line alone.
_UNREADABLE = {
    "JSON": "json jsonl ndjson json5 jsonc ipynb xcstrings",
    "YAML": "yaml yml",
    "TOML": "toml",
    "XML": "xml resx resw plist stringsdict svg dita ttml dfxp",
    "a translation memory (TMX)": "tmx",
    "a table (CSV or TSV)": "csv tsv",
    "a table (Parquet)": "parquet",
    "a file of keys and values": "properties strings ini",
    "Fluent": "ftl",
    "a compiled gettext catalogue": "gmo",
    "a subtitle file other than SubRip or WebVTT": "ass ssa sbv",
    "an office document": "doc docx odt rtf ppt pptx odp xls xlsx ods",
    "PDF": "pdf",
    "EPUB": "epub",
    "LaTeX": "tex",
    "reStructuredText": "rst",
    "AsciiDoc": "adoc asciidoc",
    "MDX": "mdx",
    "PHP": "php",
}
_UNREADABLE_BY_EXTENSION = {extension: kind for kind, own in _UNREADABLE.items() for extension in own.split()}
_COMPRESSION = re.compile(r"\.(gz|bz2|xz|zstd?|zip)$")
_FIRST_LINES = {
    "vtt": r"WEBVTT(\s|$)",
    "html": r"(?i)<!doctype html|<html[\s>]",
    "xliff": r"<xliff[\s>]",
    "po": r'msgid "',
    "XML": r"<\?xml\s",
    "JSON": r'[\[{]$|(\[\s*)?\{\s*"[^"]*"\s*:',
    "PDF": r"%PDF-\d",
    "RTF": r"\{\\rtf\d",
}
_SUBTITLE_TIMES = re.compile(r"\d\d?:\d\d:\d\d[,.]\d{3} --> \d")
_READABLE = "html, xliff, srt, vtt, po and markdown"


def format_of(file_name: str) -> str | None:
    """The format that the extension names, or None if it names none. A known format that we cannot read is refused."""
    _, dot, extension = _COMPRESSION.sub("", file_name.lower()).rpartition(".")
    if dot and (kind := _UNREADABLE_BY_EXTENSION.get(extension)):
        raise _refusal(file_name, kind)
    return FORMATS.get(extension) if dot else None


def require_plain_text(lines: Iterable[str | None], name: str) -> Iterator[str | None]:
    """Passes lines on, unless the first two show a structured file. None stands for a pause in the input."""
    seen = 0
    for line in lines:
        if seen < 2 and line and (start := line.strip()[:500]):
            kinds = (kind for kind, pattern in _FIRST_LINES.items() if not seen and re.match(pattern, start))
            if kind := "srt" if _SUBTITLE_TIMES.match(start) else next(kinds, None):
                raise _refusal(name, kind)
            seen += 1
        yield line


def _refusal(name: str, kind: str) -> UserError:
    if kind in FORMATS:
        return UserError(f"{name} looks like {kind}. Pass --format {kind}, or --format text if it is plain lines.")
    return UserError(
        f"{name} is {kind}, which translating line by line would break. Convert it to one of {_READABLE}. "
        "If it is one of those already, or plain text, say so with --format."
    )
