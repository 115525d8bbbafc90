"""The SGML of WMT's and NIST's test sets: <seg> elements, grouped in <doc> elements."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from m2scale.errors import UserError
from m2scale.text.lines import MAX_LINE_CHARACTERS

# These files are not XML: their text has bare & and <, so only these tags are taken for markup.
_TAG = re.compile(r"<(/seg|seg|doc)(\s[^<>]*)?>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?<!\w)(\w++)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")
_REFERENCE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class Segment(NamedTuple):
    text: str
    id: str | None = None
    document: str | None = None


def read_segments(lines: Iterable[str], name: str) -> Iterator[Segment]:
    """The segments of an SGML file. If it has several references, each document's first is read."""
    document, systems = dict[str, str](), dict[str | None, str | None]()
    opened, parts, length, found = None, list[str](), 0, False
    for number, line in enumerate(lines, start=1):
        place = 0
        for tag in _TAG.finditer(line):
            kind, attributes = tag[1].lower(), _attributes(tag[2] or "")
            if (kind == "/seg") != (opened is not None):
                raise UserError(f"{name}, line {number}: each <seg> must end with a </seg> before the next tag.")
            if opened is not None:
                text = _REFERENCE.sub(lambda ref: html.unescape(ref[0]), " ".join([*parts, line[place : tag.start()]]))
                if systems.setdefault(document.get("docid"), document.get("sysid")) == document.get("sysid"):
                    yield Segment(" ".join(text.splitlines()).strip(), opened.get("id"), document.get("docid"))
                opened, parts, length, found = None, [], 0, True
            elif kind == "doc":
                document = attributes
            elif tag[0].endswith("/>"):
                yield Segment("", attributes.get("id"), document.get("docid"))
            else:
                opened, place = attributes, tag.end()
        if opened is not None:
            parts.append(line[place:])
            if (length := length + len(line) + 1) > MAX_LINE_CHARACTERS:
                raise UserError(f"{name}, line {number}: a <seg> has over {MAX_LINE_CHARACTERS:,} characters.")
    if opened is not None:
        raise UserError(f"{name} ends inside a <seg>, so it is cut short. Fetch it again.")
    if not found:
        raise UserError(f"{name} has no <seg> elements. If it is plain text, take .sgm off its name.")


def _attributes(text: str) -> dict[str, str]:
    return {name.lower(): "".join(values) for name, *values in _ATTRIBUTE.findall(text)}
