"""HTML. A run of text and inline elements is one line; all else is copied as it stands."""

import codecs
import re
from dataclasses import dataclass, field
from html import escape, unescape
from html.parser import HTMLParser
from itertools import accumulate

from m2scale.text.formats import Document
from m2scale.text.formats.inline import MAX_DEPTH, Kind, as_text, parts_of, tag, with_margins
from m2scale.text.items import VERBATIM

_MARKING = "a abbr b bdi bdo big cite data del dfn em font i ins mark q s small span strike strong sub sup time u"
_INLINE = set(_MARKING.split())
_EMPTY = set("area base br col embed hr img input link meta param source track wbr".split())  # noqa: SIM905
_WITHIN_A_SENTENCE = {"br", "img", "wbr", "input", *VERBATIM} - {"script", "style"}
_UNTRANSLATED = {"pre", "textarea", "svg", "math", *VERBATIM}
_CLOSED_BY_OTHERS = set("p li dt dd tr td th option thead tbody tfoot rt rp colgroup".split())  # noqa: SIM905


@dataclass
class _Event:
    start: int
    kind: str  # text, open, close, single, or block for anything that ends a line
    value: str = ""  # the text, or the tag's name


class _Parser(HTMLParser):
    """An element that is not to be translated becomes one event."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.events, self.charset, self._open = list[_Event](), "utf-8", list[str]()
        self._line_starts, self._skipping = [0, *accumulate(len(line) + 1 for line in text.split("\n"))], 0
        self.feed(text)
        self.close()
        self.events.append(_Event(len(text), "block"))

    def _note(self, kind: str, value: str = "") -> None:
        if not self._skipping:
            line, column = self.getpos()
            self.events.append(_Event(self._line_starts[line - 1] + column, kind, value))

    def handle_starttag(self, name: str, attributes: list[tuple[str, str | None]]) -> None:
        given = {key: (value or "").lower() for key, value in attributes}
        if name == "meta" and (
            found := re.search(r"charset=([\w-]+)", f"charset={given.get('charset', '')} {given.get('content')}")
        ):
            self.charset = found[1]
        if name in _EMPTY:
            return self.handle_startendtag(name, attributes)
        skipped = (
            name in _UNTRANSLATED or given.get("translate") == "no" or "notranslate" in given.get("class", "").split()
        )
        inline = name in _INLINE or name in _WITHIN_A_SENTENCE
        self._note("block" if not inline else "single" if skipped else "open", name)
        if name in _CLOSED_BY_OTHERS and name in self._open[-2:]:
            self._pop(name)
        self._open.append(name)
        self._skipping = self._skipping or (len(self._open) if skipped else 0)
        if len(self._open) > MAX_DEPTH:
            raise ValueError(f"its elements are nested over {MAX_DEPTH} deep")

    def handle_startendtag(self, name: str, attributes: list[tuple[str, str | None]]) -> None:
        self._note("single" if name in _WITHIN_A_SENTENCE or name in _INLINE else "block")

    def handle_endtag(self, name: str) -> None:
        self._note("close" if name in _INLINE else "block", name)
        if name in self._open:
            self._pop(name)

    def _pop(self, name: str) -> None:
        while self._open.pop() != name:
            pass
        self._skipping *= len(self._open) >= self._skipping

    def handle_data(self, data: str) -> None:
        self._note("text" if self._open else "bare text", data)

    def handle_comment(self, data: str) -> None:
        self._note("single")

    def handle_decl(self, decl: str) -> None:
        if "ENTITY" in decl.upper():
            raise ValueError("it declares entities, which are never read")
        self._note("block")

    handle_pi = unknown_decl = handle_decl  # type: ignore[assignment]


@dataclass
class _Run:
    raw: str = ""
    line: str = ""
    tags: dict[tuple[Kind, int], str] = field(default_factory=dict)
    opened: list[tuple[str, int]] = field(default_factory=list)

    def add_tag(self, event: _Event, raw: str) -> None:
        kind: Kind = "single"
        number = len(self.tags)
        if event.kind == "open":
            kind = "open"
            self.opened.append((event.value, number))
        elif event.kind == "close" and self.opened and self.opened[-1][0] == event.value:
            kind, number = "close", self.opened.pop()[1]
        self.tags[kind, number], self.raw, self.line = raw, self.raw + raw, self.line + tag(kind, number)

    def add_text(self, text: str, raw: str) -> None:
        self.raw, self.line = self.raw + raw, self.line + as_text(text)

    def written(self, translation: str) -> str:
        if translation == self.line.strip():
            return self.raw
        parts = (escape(p, quote=False) if isinstance(p, str) else self.tags[p] for p in parts_of(translation))
        return with_margins(self.raw, "".join(parts))


def read(content: bytes, encoding: str) -> Document:
    text = content.decode(encoding)
    parser, runs = _Parser(text), [_Run()]
    for event, following in zip(parser.events, parser.events[1:], strict=False):
        raw = text[event.start : following.start]
        if event.kind == "block":
            runs += [_Run(raw), _Run()]
        elif event.kind == "text":
            runs[-1].add_text(event.value, raw)
        elif event.kind == "bare text":  # outside all elements, as in a file of fragments, a line is a line
            for number, own in enumerate(raw.split("\n")):
                runs += [_Run("\n"), _Run()] * bool(number)
                runs[-1].add_text(unescape(own), own)
        else:
            runs[-1].add_tag(event, raw)
    worded = [run for run in runs if run.line.strip()]

    def write(translations: list[str], language: str) -> bytes:
        written = {id(run): run.written(translation) for run, translation in zip(worded, translations, strict=True)}
        charset = (
            encoding if codecs.lookup(encoding).name != "utf-8" else "utf-8" if "utf" in parser.charset else "ascii"
        )
        return "".join(written.get(id(run), run.raw) for run in runs).encode(charset, "xmlcharrefreplace")

    return Document([run.line for run in worded], write)
