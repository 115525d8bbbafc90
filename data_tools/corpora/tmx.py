"""The translation units of a TMX file. Entities are never expanded, and nothing external is fetched."""

from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from data_tools.corpora.lines import MAX_LINE_CHARACTERS, open_bytes
from m2scale.errors import UserError

MAX_UNIT_BYTES = 8 * MAX_LINE_CHARACTERS
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_MARKUP = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original's formatting codes, not its text


class _Metered:
    """Counts the bytes that the parser has taken since the last complete unit."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.pending = file, 0

    def read(self, size: int) -> bytes:
        if self.pending > MAX_UNIT_BYTES:
            raise OverflowError
        self.pending += size
        return self._file.read(size)


def read_units(location: str) -> Iterator[tuple[dict[str, str], str | None]]:
    """Each unit's text by language code, and its document if it names one."""
    with open_bytes(location) as file:
        metered, body = _Metered(file), Element("body")
        try:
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
        except (ParseError, LookupError, ValueError) as error:
            raise UserError(f"{location} is not well-formed XML in the encoding that it declares: {error}.") from None
        except (OverflowError, RecursionError):
            raise UserError(f"{location} has a unit over {MAX_UNIT_BYTES:,} bytes or nested too deeply.") from None


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _texts(unit: Element) -> dict[str, str]:
    texts: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        segment = variant.find("{*}seg")
        texts.setdefault(variant.get(_LANGUAGE) or variant.get("lang", ""), "" if segment is None else _plain(segment))
    return texts


def _plain(element: Element) -> str:
    parts = (("" if _name(child) in _MARKUP else _plain(child)) + (child.tail or "") for child in element)
    return (element.text or "") + "".join(parts)
