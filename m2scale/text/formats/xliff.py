"""XLIFF 1.2 and 2. Each source that has no translation gets a target, in a state that asks for review."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from m2scale.text.formats import Document
from m2scale.text.formats.locales import bcp47, declared_language, is_same_language
from m2scale.text.formats.markup import escaped, with_attributes
from m2scale.text.formats.segments import Kind, Part, Piece, Segment, joined, lines_of, parts_of
from m2scale.text.formats.xml_tree import Edit, Element, XmlFile
from m2scale.text.messages import Message

_WIDE_SPACE = re.compile(r"((?<=\S) {2,}+(?=\S))")
_CONTAINERS = ("g", "mrk", "pc")
_OPENERS, _CLOSERS = ("bpt", "bx", "sc", "sm"), ("ept", "ex", "ec", "em")
_UNTRANSLATED_STATES = ("new", "needs-translation", "initial")
_FINISHED_STATES = ("final", "signed-off")
_TARGET_STATE_1 = {"state": "needs-review-translation", "state-qualifier": "leveraged-mt"}
_SEGMENT_STATE_2 = {"state": "translated", "subState": "m2scale:needs-review"}  # the next state is "reviewed"


class _Gap(NamedTuple):
    """A place for translated content."""

    holder: Element  # a <trans-unit> or a <segment>
    source: Element
    element: Element | None  # the <target>, or a <mrk> in it, whose content is replaced; None if a target is needed
    parts: list[Part]
    keeps_spaces: bool


def read(content: bytes, encoding: str) -> Document:
    file = XmlFile(content, encoding)
    root = file.root
    if root.name != "xliff":
        raise ValueError(f"its root element is <{root.name}>")
    is_version_1 = root.attributes.get("version", "1").startswith("1")
    labelled = root.elements("file") if is_version_1 else [root]
    source_key, target_key = ("source-language", "target-language") if is_version_1 else ("srcLang", "trgLang")
    gaps = list(_gaps(file, root, True, False))
    declared = [code for element in labelled for code in _target_languages(element, source_key, target_key)]

    def write(translations: list[str], language: str) -> bytes:
        pending, edits = iter(translations), list[Edit]()
        for gap in gaps:
            edits.append(_filled(file, gap, joined(gap.parts, pending, _written)))
        for holder in dict.fromkeys(gap.holder for gap in gaps):
            if holder.name == "segment":
                edits.append(_with_attributes(file, holder, _SEGMENT_STATE_2))
        for target in dict.fromkeys(gap.holder.first("target") for gap in gaps if _is_segment(gap.element)):
            edits += [_with_attributes(file, target, _TARGET_STATE_1)] if target else []
        for element in labelled:
            own = element.attributes.get(target_key, "")
            is_right = declared_language(own) and is_same_language(own, language)
            if not is_right or "_" in own:
                edits.append(_with_attributes(file, element, {target_key: bcp47(own if is_right else language)}))
        return file.edited(edits)

    lines = [Message(line) if gap.keeps_spaces else line for gap in gaps for line in lines_of(gap.parts)]
    return Document(lines, write, tuple(dict.fromkeys(declared)))


def _target_languages(element: Element, source_key: str, target_key: str) -> list[str]:
    """Those that a file and its targets name. Some tools put the source's language there in a file with no targets."""
    holders = (each for each in element.descendants() if each.name in ("trans-unit", "segment"))
    targets = [target for holder in holders for target in holder.elements("target")]
    own = declared_language(element.attributes.get(target_key))
    source = declared_language(element.attributes.get(source_key))
    if own and source and own.lower() == source.lower() and not any(map(_has_text, targets)):
        own = None
    codes = (own, *map(declared_language, {target.attributes.get("xml:lang") for target in targets}))
    return [code for code in codes if code]


def _gaps(file: XmlFile, element: Element, translate: bool, keep_spaces: bool) -> Iterator[_Gap]:
    """`translate` and `xml:space` are inherited."""
    translate = element.attributes.get("translate", "yes" if translate else "no") != "no"
    keep_spaces = _keeps_spaces(element, keep_spaces)
    if element.name == "trans-unit":
        yield from _gaps_in_version_1(file, element, keep_spaces) if translate else ()
    elif element.name == "unit":
        yield from _gaps_in_version_2(file, element, keep_spaces) if translate else ()
    else:
        for child in element.elements("file", "body", "group", "bin-unit", "trans-unit", "unit"):
            yield from _gaps(file, child, translate, keep_spaces)


def _gaps_in_version_1(file: XmlFile, unit: Element, keep_spaces: bool) -> Iterator[_Gap]:
    source, target = unit.first("seg-source") or unit.first("source"), unit.first("target")
    state = target.attributes.get("state") if target else None
    if source is None or unit.attributes.get("approved") == "yes" or state in _FINISHED_STATES:
        return
    keep_spaces = _keeps_spaces(source, keep_spaces)

    def gap(content: Element, element: Element | None) -> _Gap:
        return _Gap(unit, source, element, _parts(_pieces(file, content, set()), keep_spaces), keep_spaces)

    if target is None or state in _UNTRANSLATED_STATES or not _is_filled(target, source):
        yield gap(source, target)
        return
    segments = {each.attributes.get("mid"): each for each in source.descendants() if _is_segment(each)}
    for mark in filter(_is_segment, target.descendants()):  # a translator may have done some segments only
        own = segments.pop(mark.attributes.get("mid"), None)
        if own and not mark.elements() and not _has_text(mark) and _has_text(own):
            yield gap(own, mark)


def _gaps_in_version_2(file: XmlFile, unit: Element, keep_spaces: bool) -> Iterator[_Gap]:
    protected = set[str]()  # an <sm translate="no"> may end in a later segment
    for segment in unit.elements("segment", "ignorable"):
        source, target, state = segment.first("source"), segment.first("target"), segment.attributes.get("state")
        if source is None:
            continue
        pieces = list(_pieces(file, source, protected))
        is_wanted = target is None or state in _UNTRANSLATED_STATES or not _is_filled(target, source)
        if segment.name == "segment" and is_wanted and state not in _FINISHED_STATES:
            keeps = _keeps_spaces(source, keep_spaces)
            yield _Gap(segment, source, target, _parts(pieces, keeps), keeps)


def _keeps_spaces(element: Element, inherited: bool) -> bool:
    return element.attributes.get("xml:space", "preserve" if inherited else "default") == "preserve"


def _is_segment(element: Element | None) -> bool:
    return element is not None and element.name == "mrk" and element.attributes.get("mtype") == "seg"


def _has_text(element: Element) -> bool:
    """Whether it holds text of its own, beside the original's formatting codes."""
    return any(
        child.strip() if isinstance(child, str) else child.name in _CONTAINERS and _has_text(child)
        for child in element.children
    )


def _is_filled(target: Element, source: Element) -> bool:
    return _has_text(target) or (bool(target.elements()) and not _has_text(source))


def _parts(pieces: Iterable[Piece], keep_spaces: bool) -> list[Part]:
    """A `Message` keeps its line breaks and tabs. A model would not keep a run of spaces, so the text is cut there."""
    pieces = list(pieces)
    if not keep_spaces or any("{" in piece.value for piece in pieces):  # ICU's syntax must stay in one piece
        return parts_of(pieces, keep_spaces)
    cut = []
    for piece in pieces:
        for number, part in enumerate(_WIDE_SPACE.split(piece.value) if piece.kind == "text" else ()):
            cut.append(Piece("block" if number % 2 else "text", _escaped(part), part))
        cut += [piece] * (piece.kind != "text")
    return parts_of(cut, keep_spaces)


def _pieces(file: XmlFile, parent: Element, protected: set[str]) -> Iterator[Piece]:
    """The content of a source. All from an <sm translate="no"> to its <em> is one piece.

    `protected` holds the ids of such markers that are open, and changes as they open and close.
    """
    held = list[Piece]()
    for piece in _inline_pieces(file, parent):
        if piece.kind == "mark":
            protected.add(piece.value)
        if not protected:
            yield piece
            continue
        held.append(piece)
        if piece.kind == "close" and piece.value in protected:
            protected.remove(piece.value)
            if not protected:
                yield from _as_one(held)
                held = []
    yield from (piece._replace(kind="block") for piece in held)


def _as_one(pieces: list[Piece]) -> list[Piece]:
    """One piece that may move; or blocks, which stay, if some tag among them has its partner elsewhere."""
    opened = sorted(piece.value for piece in pieces if piece.kind in ("open", "mark"))
    if opened == sorted(piece.value for piece in pieces if piece.kind == "close"):
        return [Piece("single", "".join(piece.raw for piece in pieces))]
    return [piece._replace(kind="block") for piece in pieces]


def _inline_pieces(file: XmlFile, parent: Element) -> Iterator[Piece]:
    """The only marks among them are the <sm translate="no">."""
    for child in parent.children:
        if isinstance(child, str):
            yield Piece("text", _escaped(child), child)
            continue
        given = child.attributes
        is_protected = given.get("translate") == "no" or given.get("mtype") == "protected"
        if child.name in _CONTAINERS and child.children and not is_protected:
            is_segment, name = _is_segment(child), f"element {child.start}"
            yield Piece("block" if is_segment else "open", file.start_tag(child), name)
            yield from _inline_pieces(file, child)
            yield Piece("block" if is_segment else "close", file.text(child.content_end, child.end), name)
        else:
            kind: Kind = "open" if child.name in _OPENERS else "close" if child.name in _CLOSERS else "single"
            link = given.get("startRef") or given.get("rid") or given.get("id", "")
            yield Piece(
                "mark" if child.name == "sm" and is_protected else kind, file.text(child.start, child.end), link
            )


def _escaped(text: str) -> str:
    return escaped(text).replace("\r", "&#13;")


def _written(segment: Segment, translation: str) -> str:
    return segment.written(translation, _escaped)


def _with_attributes(file: XmlFile, element: Element, values: dict[str, str]) -> Edit:
    return element.start, element.content_start, with_attributes(file.start_tag(element), values)


def _filled(file: XmlFile, gap: _Gap, content: str) -> Edit:
    source, element = gap.source, gap.element
    values = _TARGET_STATE_1 if gap.holder.name == "trans-unit" and not _is_segment(element) else {}
    if element:
        tag = file.start_tag(element)
        tag = with_attributes(tag.removesuffix("/>") + ">" if tag.endswith("/>") else tag, values)
        return element.start, element.end, f"{tag}{content}</{element.qualified_name}>"
    name = source.qualified_name.removesuffix(source.name) + "target"
    shared = {key: value for key, value in source.attributes.items() if key.startswith(("xmlns", "xml:space"))}
    before = file.text(gap.holder.content_start, source.start)
    indent = before[len(before.rstrip()) :]
    return source.end, source.end, f"{indent}{with_attributes(f'<{name}>', shared | values)}{content}</{name}>"
