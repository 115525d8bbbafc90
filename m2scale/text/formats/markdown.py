"""Markdown, as pulldown-cmark reads CommonMark and GitHub's extensions. Only the prose changes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby, product
from typing import Any, NamedTuple

import pyromark
from pyromark import Options

from m2scale.text.formats import Document
from m2scale.text.formats.html import html_parts
from m2scale.text.formats.html_scanner import Scanner
from m2scale.text.formats.markup import escaped
from m2scale.text.formats.segments import Kind, Part, Piece, Segment, lines_of, parts_of
from m2scale.text.formats.text import decoded

_INLINE_OPTIONS = Options.ENABLE_STRIKETHROUGH | Options.ENABLE_MATH | Options.ENABLE_WIKILINKS
_PARSER = pyromark.Markdown(
    options=_INLINE_OPTIONS
    | Options.ENABLE_TABLES
    | Options.ENABLE_FOOTNOTES
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_GFM
    | Options.ENABLE_HEADING_ATTRIBUTES
)
_INLINE_PARSER = pyromark.Markdown(options=_INLINE_OPTIONS)

_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\r?\n(?![ \t]*\r?\n).*?^(?:\1|\.\.\.)[ \t]*\r?$\n?", re.M | re.S)
_EMPHASES = {"Emphasis": "em", "Strong": "strong", "Strikethrough": "del"}
_SINGLES = ("Code", "InlineMath", "DisplayMath")
_INLINE = (*_EMPHASES, *_SINGLES, "Link", "Image", "Text", "InlineHtml", "FootnoteReference", "SoftBreak", "HardBreak")
_LINE_PREFIX = re.compile(rb"[ \t>]*")
# Site generators read these lines, which CommonMark takes for text: admonitions, tabs, shortcodes and attributes.
_DIRECTIVE = re.compile(rb"(?::::|!!!|\?\?\?|=== |\{%|\{\{[<%]|\{:|\[TOC\]|\[\[_TOC_\]\]|\[![A-Za-z]+\])[^\r\n]*|: +")
_ALWAYS_SPECIAL = re.compile(r"\\(?=[!-/:-@\[-`{-~]|$)|&(?=#?\w{1,32};)")
_SPECIAL = re.compile(r"[\\`*\[\]<~$]|&(?=#?\w{1,32};)|(?<![^\W_])_|_(?![^\W_])|!$|^[-+#>=]|(?<=\d)[.)](?= |$)")


class _Event(NamedTuple):
    edge: str  # Start, End, or nothing for an event that holds no others
    name: str
    detail: Any
    start: int  # in bytes
    end: int


class _Prose(NamedTuple):
    """Parts, with the syntax that their translations are written in."""

    parts: list[Part]
    context: str = "paragraph"  # or "cell" or "html"


def read(content: bytes, encoding: str) -> Document:
    mark, text = decoded(content, encoding)
    front_matter = text[: found.end()] if (found := _FRONT_MATTER.match(_with_line_feeds(text))) else ""
    stretches = list(_stretches(text[len(front_matter) :]))

    def write(translations: list[str], language: str) -> bytes:
        pending = iter(translations)
        written = (
            _written(part, next(pending), context) if isinstance(part, Segment) else part.raw
            for parts, context in stretches
            for part in parts
        )
        return "".join([mark, front_matter, *written]).encode()

    return Document([line for parts, _ in stretches for line in lines_of(parts)], write)


def _with_line_feeds(text: str) -> str:
    """In CommonMark a CR alone ends a line too, but the parser misses that in headings and code."""
    return re.sub("\r(?!\n)", "\n", text)


def _events(parser: pyromark.Markdown, text: str) -> Iterator[_Event]:
    link_ends = []
    for event, place in parser.events_with_range(text):
        edge, (name, detail) = "", _named(event)
        if name in ("Start", "End"):
            edge, (name, detail) = name, _named(detail)
        end = place["end"]
        if name in ("Link", "Image") and edge == "Start":  # the parser leaves the [] of [label][] out of its range
            link_ends.append(end := end + 2 * (detail["link_type"] == "Collapsed"))
        elif name in ("Link", "Image"):
            end = link_ends.pop()
        yield _Event(edge, name, detail, place["start"], end)


def _named(value: Any) -> tuple[str, Any]:
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def _stretches(text: str) -> Iterator[_Prose]:
    """The whole text, in order: each run of inline content, each block of HTML, and what lies between them."""
    source, done, scanner = text.encode(), 0, Scanner()
    run, block = list[_Event](), _Event("", "", None, 0, 0)
    for event in _events(_PARSER, _with_line_feeds(text)):
        if event.name in _INLINE or event.name == "Html":
            run.append(event)
            continue
        in_code = block.edge == "Start" and block.name == "CodeBlock"
        if run and not in_code and (scanner.is_translating or block.name == "HtmlBlock"):
            start = max(done, run[0].start - source.endswith(b"\\", done, run[0].start))
            end = max(each.end for each in run)
            yield _Prose([Piece("block", source[done:start].decode())])
            if block.name == "HtmlBlock" and block.edge == "Start":
                yield _html(source[start:end].decode(), scanner)
            else:
                pieces = _merged(_InlineReader(source, start).pieces(run))
                yield _Prose(parts_of(pieces), "cell" if block.name == "TableCell" else "paragraph")
            done = end
        run, block = [], event
    yield _Prose([Piece("block", source[done:].decode())])


def _html(text: str, scanner: Scanner) -> _Prose:
    """In a quotation, the > that starts each line would be taken for HTML, so the block is copied."""
    is_quoted = re.search(r"\n[ \t]*>[ \t]+\S", text)
    return _Prose([Piece("block", text)] if is_quoted else html_parts(scanner.pieces(text)), "html")


class _InlineReader:
    """Makes pieces of a run of inline events, and of the escapes and line prefixes that lie between them."""

    def __init__(self, source: bytes, start: int) -> None:
        self._source, self._done, self._scanner, self._opened = source, start, Scanner(), list[str]()

    def pieces(self, run: list[_Event]) -> Iterator[Piece]:
        directive_end, starts_line = 0, True
        for event, following in zip(run, [*run[1:], None], strict=True):
            if event.end <= self._done and event.edge != "End":
                continue
            if starts_line and event.name == "Text" and (found := _DIRECTIVE.match(self._source, event.start)):
                directive_end = found.end() if found[0][:2] != b": " else 0
                if not directive_end:  # a definition, whose text is prose
                    yield self._take("block", min(found.end(), event.end))
                    event = event._replace(detail=self._source[self._done : event.end].decode())
            starts_line = event.name in ("SoftBreak", "HardBreak")
            was_translating = self._scanner.is_translating
            for piece in self._pieces(event, following):
                if event.start <= directive_end and directive_end:
                    yield piece._replace(kind="block")
                elif not was_translating or not self._scanner.is_translating:
                    yield piece._replace(kind="single", value="verbatim")
                else:
                    yield piece

    def _take(self, kind: Kind, end: int, value: str = "") -> Piece:
        raw, self._done = self._source[self._done : end].decode(), max(self._done, end)
        return Piece(kind, raw, value)

    def _pieces(self, event: _Event, following: _Event | None) -> Iterator[Piece]:
        if event.edge == "End":
            if event.end > self._done and self._opened:
                yield self._take("close", event.end, self._opened.pop())
        elif event.name == "Image" or (event.name == "Link" and not _has_prose(event)):
            yield self._take("single", event.end)
        elif event.edge == "Start":
            yield self._opening(event)
        elif event.name == "Text":
            yield self._take("text", event.end, event.detail)
        elif event.name == "InlineHtml":
            raw = self._take("mark", event.end).raw
            first, *_ = *self._scanner.pieces(raw), Piece("mark", raw)
            yield Piece("mark" if first.kind == "text" else first.kind, raw, f"<{first.value}")
        elif event.name in ("SoftBreak", "HardBreak"):
            yield self._line_break(event, following)
        else:
            yield self._take("single" if event.name in _SINGLES else "mark", event.end)

    def _opening(self, event: _Event) -> Piece:
        name, width = event.name, 2 if event.name == "Strong" else 1
        if name == "Strikethrough" and self._source.startswith(b"~~", event.start):
            width = 2
        if name == "Link" and event.detail["link_type"] in ("Shortcut", "Collapsed"):
            name = f"[{event.detail['id']}]"
        self._opened.append(name)
        return self._take("open", event.start + width, name)

    def _line_break(self, event: _Event, following: _Event | None) -> Piece:
        prefix = _LINE_PREFIX.match(self._source, event.end)
        assert prefix is not None
        end = min(prefix.end(), following.start) if following and following.edge != "End" else prefix.end()
        if event.name == "HardBreak" or _DIRECTIVE.match(self._source, end):
            return self._take("mark" if self._opened else "block", end)
        return self._take("text", end, " ")


def _merged(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Makes one piece of an HTML element that is not translated, such as <kbd>, and its content."""
    for is_verbatim, group in groupby(pieces, lambda piece: piece.kind == "single" and piece.value == "verbatim"):
        own = list(group)
        yield from [Piece("single", "".join(piece.raw for piece in own))] if is_verbatim else own


def _has_prose(link: _Event) -> bool:
    return link.detail["link_type"] in ("Inline", "Reference", "Shortcut", "Collapsed")


def _written(segment: Segment, translation: str, context: str) -> str:
    """The plainest spelling that has the source's structure when it is parsed again."""
    translation = translation.replace("\n", " ")
    if context == "html" or segment.is_unchanged(translation):
        return segment.written(translation, escaped)
    wanted = _structure("".join(" " if p.kind == "text" and p.value == " " else _as_written(p) for p in segment.pieces))
    # What the source escapes may be special in ways that only the whole file shows, as a defined [label] is.
    own = {p.value[0]: p.raw[: len(p.raw) - len(p.value) + 1] for p in segment.pieces if _starts_escaped(p)}
    own |= {"|": "\\|"} if context == "cell" else {}
    for spell, special in product((_as_written, _with_asterisks, _as_html), (_ALWAYS_SPECIAL, _SPECIAL)):
        written = segment.written(translation, _escaper(special, own), spell)
        if _structure(written) == wanted:
            break
    return written


def _starts_escaped(piece: Piece) -> bool:
    return piece.kind == "text" and piece.value[:1] in tuple("[]<>{}|*`$\xa0") and piece.raw[:1] in ("\\", "&")


def _escaper(special: re.Pattern[str], own: dict[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join([special.pattern, *map(re.escape, own)]))
    return lambda text: pattern.sub(lambda found: own.get(found[0], "\\" + found[0]), text)


def _structure(text: str) -> Counter[str]:
    """How often each kind of markup occurs. Emphasis counts the same in either syntax."""
    counts = Counter[str]()
    for event in _events(_INLINE_PARSER, text):
        if event.edge != "End" and event.name not in ("Text", "SoftBreak"):
            counts.update(["InlineHtml"] * 2 if event.name in _EMPHASES else [event.name])
    return counts


def _as_written(piece: Piece) -> str:
    """A link whose text was also its label gets the label written out, since the text changes."""
    return f"]{piece.value}" if piece.kind == "close" and piece.value.startswith("[") else piece.raw


def _with_asterisks(piece: Piece) -> str:
    """Underscores make no emphasis inside a word."""
    return piece.raw.replace("_", "*") if _is_emphasis(piece) else _as_written(piece)


def _as_html(piece: Piece) -> str:
    """Asterisks make no emphasis between punctuation and a letter, which is common in Chinese and Japanese."""
    return f"<{'/' * (piece.kind == 'close')}{_EMPHASES[piece.value]}>" if _is_emphasis(piece) else _as_written(piece)


def _is_emphasis(piece: Piece) -> bool:
    return piece.kind in ("open", "close") and piece.value in _EMPHASES
