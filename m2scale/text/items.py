"""A line as a row of items: text to translate, and what must be kept."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple, Protocol

import regex

from m2scale.text.spans import find_spans, has_letters

MAX_NESTING = 100  # deeper tags are kept one by one, and not as pairs
OWN_TAG = "\ufdd0"  # starts the name of a tag that a file format has put in place of its own. It is no character.
VERBATIM = {"code", "kbd", "samp", "var", "tt", "script", "style"}

_TAG = re.compile(  # i18next numbers its tags
    rf"""<(/?)([A-Za-z{OWN_TAG}][\w:.-]{{0,50}}|\d{{1,2}}(?= ?/?>))"""
    r"""(?:\s(?:[^<>"/]{1,2000}+|/(?!>)|"[^"]{0,2000}+"){0,100}+)?(/?)>"""
)
_JOINING = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"  # here a zero-width space parts words
_INVISIBLE = regex.compile(
    r"[\0-\x08\x0e-\x1b\x7f\xad\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    rf"|(?<![{_JOINING}])\u200b|(?<![^\p{{Latin}}\p{{Greek}}\p{{Cyrillic}}\s])[\u200c\u200d]+"
)
_BREAKS = re.compile(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]")
_LINKS = {"/", ":", ".", "-", "_", "=", "@", "x", "::", ".."}

Role = Literal["text", "term", "number", "address", "placeholder", "emoji", "tag", "open", "close"]
OPAQUE = ("address", "placeholder", "emoji", "tag")  # a model never sees their text


class Item(NamedTuple):
    role: Role
    text: str
    wanted: str = ""  # what the translation must hold for it


class Terms(Protocol):
    """A glossary, which finds the start, the end and the translation of each of its terms."""

    def find(self, text: str, inside: Any, /) -> Iterable[tuple[int, int, str]]: ...


def clean(line: str) -> str:
    """On one line, and without the characters that no reader sees."""
    return (line if line.isprintable() else _INVISIBLE.sub("", _BREAKS.sub(" ", line))).strip()


def tags_in(line: str) -> list[str]:
    return [tag[0] for tag in _TAG.finditer(line)]


def without_tags(line: str) -> str:
    return _TAG.sub(" ", line)


def is_translatable(items: list[Item]) -> bool:
    return any(item.role == "term" or (item.role == "text" and has_letters(item.text)) for item in items)


def items_of(line: str, glossary: Terms | None = None, language: str = "") -> list[Item]:
    """Of a clean line. Its opens and closes are well nested; any other tag stands for itself."""
    parts = _tagged(line) if "<" in line else [Item("text", line)]
    items = [
        item for part in parts for item in (_within(part.text, glossary, language) if part.role == "text" else [part])
    ]
    return items if len(items) < 2 else list(_merged(items))


def _merged(items: list[Item]) -> Iterator[Item]:
    """Opaque items that touch are one item, and so are placeholders that only a sign parts, as in %d/%d."""

    def is_mergeable(number: int) -> bool:
        if items[number].role == "text" and items[number].text in _LINKS and 0 < number < len(items) - 1:
            return items[number - 1].role == items[number + 1].role == "placeholder"
        return items[number].role in ("placeholder", "emoji", "tag")

    for merges, numbers in groupby(range(len(items)), is_mergeable):
        run = [items[number] for number in numbers]
        if merges:
            role = "placeholder" if any(item.role == "placeholder" for item in run) else run[0].role
            run = [Item(role, *["".join(item.text for item in run)] * 2)]
        yield from run


def _tagged(line: str) -> Iterator[Item]:
    tags = list(_TAG.finditer(line))
    partners, place = _partners(tags), 0
    for number, tag in enumerate(tags):
        if tag.start() < place:
            continue
        yield Item("text", line[place : tag.start()])
        partner, place = tags[partners.get(number, number)], tag.end()
        if partner is tag or (not tag[1] and (tag[2].lower() in VERBATIM or not line[place : partner.start()].strip())):
            place = partner.end()
            yield Item("tag", *[line[tag.start() : place]] * 2)
        else:
            yield Item("close" if tag[1] else "open", "", tag[0])
    yield Item("text", line[place:])


def _partners(tags: list[re.Match[str]]) -> dict[int, int]:
    """Each closing tag takes the nearest open one of its name. Those between, such as a <br>, stay single."""
    partners, opened = dict[int, int](), list[int]()
    for number, tag in enumerate(tags):
        if not (tag[1] or tag[3]) and len(opened) < MAX_NESTING and tag[2].lower() not in ("br", "img", "hr", "wbr"):
            opened.append(number)
        elif tag[1] and (own := [n for n, other in enumerate(opened) if tags[other][2].lower() == tag[2].lower()]):
            partners |= {number: opened[own[-1]], opened[own[-1]]: number}
            del opened[own[-1] :]
    return partners


def _within(text: str, glossary: Terms | None, language: str) -> Iterator[Item]:
    """A term may hold a whole span, as Windows 10 does. No term is found inside a span."""
    found = [(span.start, span.end, Item(span.kind, span.text, span.text)) for span in find_spans(text, language)]
    if not (found or glossary):
        yield from _plain(text)
        return
    if glossary:
        inside = {place for start, end, _ in found for place in range(start + 1, end)}
        found[:0] = [(a, b, Item("term", text[a:b], term)) for a, b, term in glossary.find(text, inside)]
    place = 0
    for start, end, item in sorted(found, key=lambda each: each[0]):
        if start >= place:
            yield from _plain(text[place:start])
            yield item
            place = end
    yield from _plain(text[place:])


def _plain(text: str) -> list[Item]:
    return [Item("text", unicodedata.normalize("NFC", text))] if text else []
