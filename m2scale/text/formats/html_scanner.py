"""Cuts HTML into pieces, with turbohtml's tokenizer and the standard's rules for what an element covers."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from turbohtml import Token, TokenType, tokenize

from m2scale.text.formats.locales import declared_language, is_same_language
from m2scale.text.formats.markup import text_pieces
from m2scale.text.formats.segments import MAX_DEPTH, Kind, Piece


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_ENDS_A_PARAGRAPH = _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hgroup hr li listing main menu nav ol p plaintext pre search section summary table ul xmp"
)
# Any other element is part of a sentence, as it is in a browser. That includes custom elements.
_BLOCKS = _ENDS_A_PARAGRAPH | _names(
    "audio base body canvas caption col colgroup datalist frame frameset head html iframe legend link meta noembed "
    "noframes fallback object optgroup option select tbody td template tfoot th thead title tr video"
)
_VOID = _names("area base br col embed frame hr img input link meta param source track wbr")
_UNTRANSLATED = _names(
    "code iframe kbd listing math noembed noframes plaintext pre rp rt samp script style svg textarea tt var xmp"
)
_WORDLESS = _names("area br param rp rt script source style track wbr")
_SCOPE = _names("button caption object table td template th")
# End tags may be left out. For each start tag: the elements that it ends, and those past which it does not look.
_IMPLIED_ENDS = {
    name: (_names(ended), _SCOPE - _names(ended) | _names(limits))
    for names, ended, limits in [
        ("li", "li", "ul ol menu"),
        ("dt dd", "dt dd", "dl"),
        ("td th", "td th", "tr"),
        ("tr", "tr td th caption colgroup", "tbody thead tfoot"),
        ("tbody thead tfoot", "tbody thead tfoot tr td th caption colgroup", ""),
        ("option", "option", "select datalist optgroup"),
        ("optgroup", "option optgroup", "select"),
        ("rt rp", "rt rp", "ruby"),
        ("body", "head", ""),
    ]
    for name in names.split()
}

_CODE_START = re.compile(r"<\?|<%|<!\[CDATA\[|\{%[^{}]{0,500}%\}|\{\{(?=[^{}<>&]{0,500}[<>&])[^{}]{0,500}\}\}")
_CODE_ENDS = {"<?": "?>", "<%": "%>", "<![CDATA[": "]]>"}
_PRINTING_CODE = re.compile(r"<[?%]=|<\?php\s+(echo|print)\b|\{\{|<!\[")
_EMPTY_RAW_TEXT = re.compile(r"<(?:script|style|title|textarea|iframe)\b[^<>]*/>")
_NOSCRIPT = re.compile(r"(?:(?<=<)|(?<=</))noscript", re.IGNORECASE)  # renamed, or its tags would be taken for text
_FILLER = "\ufdd1"  # a noncharacter
_FILLED = re.compile(f"{_FILLER}+")
_UNFINISHED_TAG = re.compile("</?[A-Za-z]")


class _Element(NamedTuple):
    name: str
    translated: bool
    language: str | None


class _Start(NamedTuple):
    """The beginning of a piece."""

    offset: int
    kind: Kind = "block"
    name: str = ""
    is_bare: bool = False  # outside all elements


class Scanner:
    """Keeps track of the open elements, over one call or several."""

    def __init__(self) -> None:
        self._open = [_Element("", True, None)]

    @property
    def is_translating(self) -> bool:
        return self._open[-1].translated

    def pieces(self, text: str) -> Iterator[Piece]:
        """An element that is not to be translated is one piece, with all that it holds and with no name."""
        masked = _without_code(text)
        for (start, kind, name, is_bare), following in pairwise([_Start(0), *self._starts(masked), _Start(len(text))]):
            if kind == "text":
                yield from _text(text[start : following.offset], masked[start : following.offset], is_bare)
            elif following.offset > start:
                yield Piece(kind, text[start : following.offset], name)

    def _starts(self, masked: str) -> Iterator[_Start]:
        token = None
        # On one line, a token's column is its offset.
        for token in tokenize(masked.replace("\r", " ").replace("\n", " ")):
            if token.type == TokenType.DOCTYPE and "<!ENTITY" in masked[token.col : masked.find(">", token.col)]:
                raise ValueError("it declares entities, which are never read")
            if kind := self._kind(token):
                yield _Start(token.col, kind, (token.tag or "") * self.is_translating, len(self._open) == 1)
        # The tokenizer drops a tag that the end of the file cuts off.
        if token and token.type == TokenType.TEXT and (unfinished := _UNFINISHED_TAG.search(masked, token.col)):
            yield _Start(unfinished.start())

    def _kind(self, token: Token) -> Kind | None:
        """None if the token belongs to the piece before it."""
        if token.type == TokenType.START_TAG:
            return self._start(token, token.tag or "")
        if token.type == TokenType.END_TAG:
            return self._end(token.tag or "")
        if not self.is_translating:
            return None
        return "text" if token.type == TokenType.TEXT else "block" if token.type == TokenType.DOCTYPE else "mark"

    def _start(self, token: Token, name: str) -> Kind | None:
        if name in _ENDS_A_PARAGRAPH:
            self._end_implied(_names("p"), _SCOPE)
        if name in _IMPLIED_ENDS:
            self._end_implied(*_IMPLIED_ENDS[name])
        parent, is_empty = self._open[-1], name in _VOID or token.self_closing
        element = _element(token, name, parent)
        if not is_empty:
            self._open.append(element)
            if len(self._open) > MAX_DEPTH + 1:
                raise ValueError(f"its elements are nested over {MAX_DEPTH} deep")
        if not parent.translated:
            return "block" if element.translated else None
        if name in _BLOCKS:
            return "block"
        return "open" if element.translated and not is_empty else "mark" if name in _WORDLESS else "single"

    def _end(self, name: str) -> Kind | None:
        depth = next((n for n in range(len(self._open) - 1, 0, -1) if self._open[n].name == name), None)
        element = self._open[-1 if depth is None else depth]
        if depth is not None:
            del self._open[depth:]
        if not element.translated:
            return None
        return "block" if name in _BLOCKS or not self.is_translating else "close"

    def _end_implied(self, ended: frozenset[str], limits: frozenset[str]) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].name in limits:
                return
            if self._open[depth].name in ended:
                del self._open[depth:]


def _element(token: Token, name: str, parent: _Element) -> _Element:
    """`translate` and `lang` are inherited. A phrase that is marked as foreign stays in its language."""
    setting, language = token.attr("translate"), declared_language(token.attr("lang") or token.attr("xml:lang"))
    is_foreign = (
        name not in _BLOCKS and language and parent.language and not is_same_language(language, parent.language)
    )
    if name in _UNTRANSLATED or is_foreign or "notranslate" in (token.attr("class") or "").split():
        setting = "no"
    translated = {"no": False, "yes": True, "": True}.get("inherit" if setting is None else setting.lower())
    return _Element(name, parent.translated if translated is None else translated, language or parent.language)


def _without_code(text: str) -> str:
    """The text with filler in place of server-side code and CDATA, in which a > or a quote ends nothing."""
    parts, done, place, unclosed = [], 0, 0, set[str]()
    while found := _CODE_START.search(text, place):
        place = end = found.end()
        if closer := _CODE_ENDS.get(found[0]):
            end = -1 if closer in unclosed else text.find(closer, place)
            if end < 0 and not text.startswith(("<?php", "<?="), found.start()):  # PHP may leave its last block open
                unclosed.add(closer)
                continue
            end = len(text) if end < 0 else end + len(closer)
        parts += [text[done : found.start()], _FILLER * (end - found.start())]
        place = done = end
    masked = _NOSCRIPT.sub("fallback", "".join([*parts, text[done:]]))
    is_xhtml = text.startswith("<?xml") or "http://www.w3.org/1999/xhtml" in text[:2000]
    return _EMPTY_RAW_TEXT.sub(lambda tag: _FILLER * len(tag[0]), masked) if is_xhtml else masked


def _text(raw: str, masked: str, is_bare: bool) -> Iterator[Piece]:
    place = 0
    for start, end in [*(code.span() for code in _FILLED.finditer(masked)), (len(raw), len(raw))]:
        # Outside all elements, as in a file of fragments, each line is translated by itself.
        for number, line in enumerate(raw[place:start].split("\n") if is_bare else [raw[place:start]]):
            yield from [Piece("block", "\n")] * bool(number)
            yield from text_pieces(line)
        if end > start:
            yield Piece("single" if _PRINTING_CODE.match(raw, start) else "mark", raw[start:end])
        place = end
