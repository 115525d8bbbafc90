"""What HTML, XML and WebVTT have in common: attributes, character references and byte-order marks."""

import codecs
import html
import re
from collections.abc import Iterator, Mapping
from html.entities import html5

from m2scale.text.formats.segments import Piece

_TAG_NAME = re.compile(r"<[^\s/>]+")
_ATTRIBUTE = re.compile(r"""([^\s=/>]+)(?:\s*+=\s*+("[^"]*"|'[^']*'|[^\s>]*))?""")
_REFERENCE = re.compile(r"(&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z][A-Za-z0-9]{0,31});?)")
_FORBIDDEN_IN_XML = re.compile("[\0-\x08\v\f\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def marked_encoding(content: bytes) -> str | None:
    """The encoding that a byte-order mark names. In HTML and XML it overrides any other statement."""
    return next((encoding for mark, encoding in _MARKS.items() if content.startswith(mark)), None)


def escaped(text: str) -> str:
    return html.escape(_FORBIDDEN_IN_XML.sub("", text), quote=False)


def text_pieces(raw: str) -> Iterator[Piece]:
    """Text with HTML's character references. One that HTML does not define is kept as markup."""
    for number, part in enumerate(_REFERENCE.split(raw)):
        if number % 2 and part.endswith(";") and part[1] != "#" and part[1:] not in html5:
            yield Piece("single", part)
        elif part:
            yield Piece("text", part, html.unescape(part) if number % 2 else part)


def attributes_of(tag: str) -> dict[str, re.Match[str]]:
    """A start tag's attributes by name, in lower case. A match's second group is the value, with its quotes."""
    name = _TAG_NAME.match(tag)
    return {found[1].lower(): found for found in _ATTRIBUTE.finditer(tag, name.end())} if name else {}


def with_attributes(tag: str, values: Mapping[str, str]) -> str:
    """The start tag with these attributes set, and everything else as it was."""
    for name, value in values.items():
        if found := attributes_of(tag).get(name.lower()):
            quote = "'" if (found[2] or "").startswith("'") else '"'
            start, end = found.span(2) if found[2] else (found.end(1), found.end())
            tag = f"{tag[:start]}{'' if found[2] else '='}{quote}{html.escape(value)}{quote}{tag[end:]}"
        else:
            end = len(tag.removesuffix(">").removesuffix("/").rstrip())
            tag = f'{tag[:end]} {name}="{html.escape(value)}"{tag[end:]}'
    return tag
