"""HTML. A run of text and phrasing elements is translated as one line, and everything else is copied."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from m2scale.text.formats import Document
from m2scale.text.formats.html_scanner import Scanner
from m2scale.text.formats.locales import bcp47, declared_language, is_right_to_left, is_same_language
from m2scale.text.formats.markup import attributes_of, escaped, marked_encoding, with_attributes
from m2scale.text.formats.segments import Part, Piece, Segment, has_words, joined, lines_of, parts_of
from m2scale.text.formats.text import decoded

_CHARSET = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_DECLARED_WITHIN = 4096  # bytes
_CONTROLS = ("a", "button", "label")
_SENTENCE_ENDS = tuple(".!?:…。！？：।؟")


def read(content: bytes, encoding: str) -> Document:
    encoding, for_new_text = _encodings(content, encoding)
    mark, text = decoded(content, encoding)
    parts = html_parts(Scanner().pieces(text))

    def escape(text: str) -> str:
        return escaped(text).encode(for_new_text, "xmlcharrefreplace").decode(for_new_text)

    def write(translations: list[str], language: str) -> bytes:
        def spell(piece: Piece) -> str:
            return _relabelled(piece, language)

        def written(segment: Segment, translation: str) -> str:
            return segment.written(translation, escape, spell)

        return (mark + joined(parts, iter(translations), written, spell)).encode(encoding)

    return Document(lines_of(parts), write)


def html_parts(pieces: Iterable[Piece]) -> list[Part]:
    """The pieces as segments, which also end between the links of a menu and at a <br> between sentences."""
    runs = (list(run) for _, run in groupby(pieces, lambda piece: piece.kind == "block"))
    return parts_of(piece for run in runs for piece in _cut(run))


def _cut(run: list[Piece]) -> Iterator[Piece]:
    cuts = {*_between_controls(run), *_between_lines(run)} if len(run) > 2 else set()
    return (piece._replace(kind="block") if number in cuts else piece for number, piece in enumerate(run))


def _between_controls(run: list[Piece]) -> Iterator[int]:
    """The tags of links and buttons that stand in a row, and not in a sentence."""
    controls, outside = list[tuple[int, int]](), list[str]()  # where each starts and ends, and the text before each
    start, worded, between = None, False, list[str]()
    for number, piece in enumerate(run):
        if start is None and piece.kind == "open" and (piece.value in _CONTROLS or "-" in piece.value):
            start, worded = number, False
        elif start is not None and piece.kind == "close" and piece.value == run[start].value:
            if worded:
                controls.append((start, number))
                outside.append("".join(between))
                between = []
            start = None
        elif start is not None:
            worded = worded or has_words(piece)
        elif piece.kind == "text":
            between.append(piece.value)
    is_all = not any(map(str.isalpha, "".join([*outside, *between])))
    in_a_row = [is_all or not any(c.isalpha() or c in ",;、，" for c in gap) for gap in outside[1:]]
    if is_all or sum(in_a_row) > 1:
        for pair, is_cut in zip(pairwise(controls), in_a_row, strict=True):
            yield from (*pair[0], *pair[1]) if is_cut else ()


def _between_lines(run: list[Piece]) -> Iterator[int]:
    """Each <br> that follows the end of a sentence or another <br>, or comes before a capital."""
    before, pending = "", None
    for number, piece in enumerate(run):
        if piece.kind == "mark" and piece.value == "br":
            if pending is not None or before.endswith(_SENTENCE_ENDS):
                yield number
            pending = number
        elif piece.kind == "text" and (words := piece.value.strip()):
            if pending is not None and words[0].isupper():
                yield pending
            before, pending = words, None


def _relabelled(piece: Piece, language: str) -> str:
    """A start tag that names a language gets the new one, and the page gets that language's direction."""
    if piece.kind not in ("block", "open") or not piece.value or piece.raw.startswith("</"):
        return piece.raw
    if piece.value != "html" and "lang" not in piece.raw.lower():
        return piece.raw
    given = {name: (found[2] or "").strip("\"'") for name, found in attributes_of(piece.raw).items()}
    codes = {name: declared_language(given.get(name)) for name in ("lang", "xml:lang")}
    values = {name: bcp47(language) for name, code in codes.items() if code and not is_same_language(code, language)}
    direction = "rtl" if is_right_to_left(language) else "ltr"
    if (values or piece.value == "html") and given.get("dir", "ltr").lower() not in (direction, "auto"):
        values["dir"] = direction
    return with_attributes(piece.raw, values)


def _encodings(content: bytes, given: str) -> tuple[str, str]:
    """The page's encoding, and the one outside which new text is written as character references."""
    if marked := marked_encoding(content):
        return marked, marked
    declared = _CHARSET.search(content, 0, _DECLARED_WITHIN)
    if codecs.lookup(given).name != "utf-8" or not declared or declared[1].lower().startswith(b"utf"):
        return given, given
    # A page that was saved again as UTF-8 often keeps its old declaration. References are right under either.
    if content.decode(errors="ignore").encode() == content:
        return "utf-8", "ascii"
    name = codecs.lookup(declared[1].decode()).name
    name = "cp1252" if name in ("iso8859-1", "ascii") else name  # as browsers read these labels
    return name, name
