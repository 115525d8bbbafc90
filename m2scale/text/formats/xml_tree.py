"""An XML file as elements that know their place in it, so that it can be changed without being written anew."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from m2scale.text.formats.markup import marked_encoding
from m2scale.text.formats.segments import MAX_DEPTH

_DECLARED = re.compile(rb"""<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.-]+)""")
_START_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")

Edit = tuple[int, int, str]  # the text that replaces the bytes from one offset to another


@dataclass(eq=False, slots=True)
class Element:
    qualified_name: str
    attributes: dict[str, str]
    start: int
    content_start: int
    content_end: int
    end: int
    children: list["Element | str"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition(":")[2]

    def elements(self, *names: str) -> list["Element"]:
        """Its children with one of these names, or all of them."""
        return [child for child in self.children if isinstance(child, Element) and (not names or child.name in names)]

    def first(self, name: str) -> "Element | None":
        return next(iter(self.elements(name)), None)

    def descendants(self) -> Iterator["Element"]:
        pending = self.elements()[::-1]
        while pending:
            yield (element := pending.pop())
            pending += element.elements()[::-1]


class XmlFile:
    """Offsets count the bytes of the file in UTF-8. Entities are never expanded, and nothing external is fetched."""

    def __init__(self, content: bytes, encoding: str) -> None:
        if codecs.lookup(encoding).name == "utf-8" and (declared := _DECLARED.match(content)):
            encoding = "utf-8" if declared[1].lower().startswith(b"utf") else declared[1].decode()
        self._encoding = marked_encoding(content) or encoding
        self.content = content.decode(self._encoding).encode()
        self.root = self._parse()

    def text(self, start: int, end: int) -> str:
        return self.content[start:end].decode()

    def start_tag(self, element: Element) -> str:
        return self.text(element.start, element.content_start)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file in its own encoding, with these changes and no others."""
        parts, place = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self.text(place, start), text]
            place = end
        return "".join([*parts, self.text(place, len(self.content))]).encode(self._encoding, "xmlcharrefreplace")

    def _parse(self) -> Element:
        parser, opened = expat.ParserCreate("utf-8"), [Element("", {}, 0, 0, 0, 0)]

        def start(name: str, attributes: dict[str, str]) -> None:
            if len(opened) > MAX_DEPTH:
                raise ValueError(f"its elements are nested over {MAX_DEPTH} deep")
            tag = _START_TAG.match(self.content, parser.CurrentByteIndex)
            assert tag is not None
            element = Element(name, attributes, tag.start(), tag.end(), tag.end(), tag.end())
            opened[-1].children.append(element)
            opened.append(element)

        def end(name: str) -> None:
            element = opened.pop()
            if not self.content.endswith(b"/>", 0, element.content_start):
                element.content_end = parser.CurrentByteIndex
                element.end = self.content.index(b">", element.content_end) + 1

        def refuse_entity(*_: object) -> None:
            raise ValueError("it declares XML entities, which are never read")

        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = lambda text: opened[-1].children.append(text)
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
        try:
            parser.Parse(self.content, True)
        except expat.ExpatError as error:
            raise ValueError(error) from None
        return opened[0].elements()[0]
