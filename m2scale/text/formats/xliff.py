"""XLIFF 1.2 and 2. Each source that has no translation yet gets a target."""

from copy import deepcopy
from typing import Any

from lxml import etree

from m2scale.text.formats import Document
from m2scale.text.formats.inline import Kind, as_text, parts_of, tag, with_margins

_CONTAINERS = {"g", "mrk", "pc"}
_OPENERS, _CLOSERS = {"bpt", "bx", "sc", "sm"}, {"ept", "ex", "ec", "em"}
_WANTING = {"new", "needs-translation", "initial"}

Element = Any


def read(content: bytes, encoding: str) -> Document:
    """XML names its own encoding. libxml2 refuses elements that are nested over 256 deep."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, encoding=None if encoding == "utf-8" else encoding
    )
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(error) from None
    if (declared := root.getroottree().docinfo.internalDTD) is not None and declared.entities():
        raise ValueError("it declares XML entities, which are never read")
    if _name(root) != "xliff":
        raise ValueError(f"its root element is <{_name(root)}>")
    units = [_Unit(holder) for holder in root.iter("{*}trans-unit", "{*}segment") if _wants_a_target(holder)]

    def write(translations: list[str], language: str) -> bytes:
        for unit, translation in zip(units, translations, strict=True):
            unit.fill(translation)
        is_first_version = root.get("version", "1").startswith("1")
        for holder in root.iter("{*}file") if is_first_version else [root]:
            key = "target-language" if is_first_version else "trgLang"
            if (holder.get(key) or "").lower().partition("-")[0] != language.lower().partition("-")[0]:
                holder.set(key, language)
        return etree.tostring(root.getroottree(), encoding="utf-8", xml_declaration=True) + b"\n"

    return Document([unit.line for unit in units], write)


def _name(element: Element) -> str:
    return etree.QName(element).localname if isinstance(element.tag, str) else ""


def _wants_a_target(holder: Element) -> bool:
    setting = next((e.get("translate") for e in (holder, *holder.iterancestors()) if e.get("translate")), "yes")
    target = holder.find("{*}target")
    unfilled = target is None or not (len(target) or (target.text or "").strip())
    return (
        setting != "no"
        and holder.find("{*}source") is not None
        and (unfilled or bool({holder.get("state"), target.get("state")} & _WANTING))
    )


class _Unit:
    def __init__(self, holder: Element) -> None:
        self._holder, self._elements = holder, dict[tuple[Kind, int], Element]()
        self._source = [*holder.iterfind("{*}source"), *holder.iterfind("{*}seg-source")][-1]
        self.line = self._line_of(self._source)

    def _line_of(self, parent: Element) -> str:
        parts, opened = [as_text(parent.text)], dict[str, int]()
        for child in parent:
            kind: Kind = "single"
            number, link = len(self._elements), child.get("startRef") or child.get("rid") or child.get("id")
            is_locked = child.get("translate") == "no" or child.get("mtype") == "protected"
            holds_text = _name(child) in _CONTAINERS and not is_locked
            if holds_text or _name(child) in _OPENERS:
                kind, opened[link] = "open", number
            elif _name(child) in _CLOSERS and link in opened:
                kind, number = "close", opened.pop(link)
            self._elements[kind, number] = child
            inside = self._line_of(child) + tag("close", number) if holds_text else ""
            parts += [tag(kind, number), inside, as_text(child.tail)]
        return "".join(parts)

    def fill(self, translation: str) -> None:
        source, target = self._source, self._holder.find("{*}target")
        if target is None:
            target = source.makeelement(self._holder.find("{*}source").tag.removesuffix("source") + "target")
            target.tail, source.tail = source.tail, self._holder.text
            source.addnext(target)
        target[:], target.text, opened = [], None, [target]
        for part in parts_of(with_margins(self.line, translation)):
            parent = opened[-1]
            if isinstance(part, str) and len(parent):
                parent[-1].tail = (parent[-1].tail or "") + part
            elif isinstance(part, str):
                parent.text = (parent.text or "") + part
            elif part not in self._elements:
                del opened[max(1, len(opened) - 1) :]
            elif part[0] == "open" and _name(model := self._elements[part]) in _CONTAINERS:
                opened.append(etree.SubElement(parent, model.tag, model.attrib))
            else:
                parent.append(deepcopy(self._elements[part]))
                parent[-1].tail = None
        for element, state in ((target, "needs-review-translation"), (self._holder, "translated")):
            if element.get("state") in _WANTING:
                element.set("state", state)
