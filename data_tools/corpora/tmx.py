"""The translation units of a TMX file. Entities are never expanded, and nothing external is fetched."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from data_tools.corpora.lines import open_bytes
from m2scale.errors import UserError
from m2scale.text.basic_spans import find_basic_spans
from m2scale.text.lines import MAX_LINE_CHARACTERS

MAX_UNIT_BYTES = 8 * MAX_LINE_CHARACTERS
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_MARKUP = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original's formatting codes, not its text
_BREAK = re.compile(
    r"</?(br|p|div|li|td|w:br|w:tab|lb|text:line-break)\b|\\(n|r|t|line|par|tab)\b|[\n\t]|&nbsp;", re.IGNORECASE
)
_FORBIDDEN = re.compile(r"[\0-\x08\v\f\x0e-\x1f]|&#(x0*([0-8bcefBCEF]|1[0-9a-fA-F])|0*([0-8]|1[124-9]|2\d|3[01]));")
_LONGEST_REFERENCE = 12


class _Text:
    """The file as text, without the control characters that XML forbids and translation tools export all the same.

    It counts what the parser has taken since the last complete unit.
    """

    def __init__(self, file: IO[bytes], encoding: str) -> None:
        head = file.read(200)
        self._decoder = codecs.getincrementaldecoder(_declared_encoding(head) if encoding == "utf-8" else encoding)()
        self._file, self._held, self.pending = file, self._decoder.decode(head), 0

    def read(self, size: int) -> str:
        if self.pending > MAX_UNIT_BYTES:
            raise OverflowError
        self.pending += size
        content = self._file.read(size)
        text = self._held + self._decoder.decode(content, final=not content)
        cut = text.rfind("&", -_LONGEST_REFERENCE) if content else -1  # a reference may go on in the next piece
        text, self._held = (text[:cut], text[cut:]) if cut >= 0 else (text, "")
        return _FORBIDDEN.sub(_replacement, text) or (self.read(size) if content else "")


def _declared_encoding(head: bytes) -> str:
    """The encoding that an XML file declares, or else the one that its first bytes imply."""
    declared = re.match(rb"""<\?xml[^>]*encoding=["']([\w.-]+)""", head)
    return declared[1].decode() if declared else json.detect_encoding(head)


def _replacement(forbidden: re.Match[str]) -> str:
    """A space for a vertical tab or a form feed, and nothing for another control character."""
    return " " if re.fullmatch(r"[\v\f]|&#(x0*[bcBC]|0*1[12]);", forbidden[0]) else ""


def read_units(location: str, encoding: str = "utf-8") -> Iterator[tuple[dict[str, str], str | None]]:
    """Each unit's text by language code, and its document if it names one."""
    with open_bytes(location) as file:
        try:
            metered, body = _Text(file, encoding), Element("body")
            for event, element in iterparse(metered, events=("start", "end")):
                if event == "start" and _name(element) == "body":
                    body = element
                elif event == "end" and _name(element) == "tu":
                    yield _texts(element), element.findtext("{*}prop[@type='x-document']")
                    metered.pending = 0
                    body.clear()
        except DefusedXmlException:
            raise UserError(
                f"{location} declares XML entities, which are never read. Export it without them."
            ) from None
        except (UnicodeError, LookupError) as error:
            raise UserError(
                f"{location} is not in the encoding that it declares: {error}. Set the corpus's 'encoding'."
            ) from None
        except (ParseError, ValueError) as error:
            raise UserError(f"{location} is not well-formed XML: {error}.") from None
        except (OverflowError, RecursionError):
            raise UserError(f"{location} has a unit over {MAX_UNIT_BYTES:,} bytes or nested too deeply.") from None


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _texts(unit: Element) -> dict[str, str]:
    texts, codes = dict[str, str](), dict[str, int]()
    for variant in unit.iterfind("{*}tuv"):
        segment = variant.find("{*}seg")
        text = "" if segment is None else _plain(segment, codes)
        texts.setdefault(variant.get(_LANGUAGE) or variant.get("lang", ""), text)
    return texts


def _plain(element: Element, codes: dict[str, int]) -> str:
    """`codes` numbers the unit's placeholders alike in all its languages."""
    text = element.text or ""
    for child in element:
        tail = child.tail or ""
        if _name(child) not in _MARKUP:
            text += _plain(child, codes) + tail
        elif child.get("type") in ("lb", "pb", "x-tab") or _BREAK.search(child.text or ""):
            text += " " + tail
        elif _name(child) == "ph":
            text += _placeholder(child, codes, inside_a_word=text[-1:].islower() and tail[:1].islower()) + tail
        else:
            text += tail
    return text


def _placeholder(code: Element, codes: dict[str, int], inside_a_word: bool) -> str:
    """Its own text if that reads as a placeholder, and else a numbered one. Inside a word it is only formatting."""
    text = (code.text or "").strip()
    if [span.text for span in find_basic_spans(text) if span.kind == "placeholder"] == [text]:
        return text
    return "" if inside_a_word else f"{{{codes.setdefault(code.get('x') or text, len(codes))}}}"
