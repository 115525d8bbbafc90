"""What a line holds besides its sentences: its indent, its list marker, and the syntax of a message."""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import regex

from m2scale.text.accelerators import Accelerator, without_accelerator
from m2scale.text.items import clean
from m2scale.text.locales import conventions_of, folded
from m2scale.text.messages import Message
from m2scale.text.printf import find_directives, reserved_characters
from m2scale.text.selections import MAX_SELECTION_CHARACTERS, Selection, find_selections
from m2scale.text.sentences import has_dotted_ordinals
from m2scale.text.spans import TOKEN_END, TOKEN_START

MAX_SELECTION_DEPTH = 8

_TOKEN = re.compile(rf"{TOKEN_START}(\d+){TOKEN_END}")
_MAY_HOLD_SYNTAX = re.compile(rf"[%{{{TOKEN_START}{TOKEN_END}]")
_BREAK = re.compile(r"((?<!\s)\s*[\n\r\t\v\f]\s*)")
_CONTROL = re.compile(r"\x1b\[[0-9;]{0,30}[A-Za-z]|[\0-\x08\x0e-\x1f\x7f]")
_MARKER = regex.compile(
    r"(?:(?:[-*+•◦‣▪●○■□►·]|>{1,5}|#{1,6}|\[[ xX]\]|\(?(?:\d{1,3}|[a-z]|[ivx]{2,4})\)|(?P<ordinal>\d{1,3}\.)"
    r"|\d{1,2}(?:\.\d{1,2}){1,4}\.)[ \t]+|[•◦‣▪●・]|\d{1,3}[、．](?!\d) ?){1,4}(?=\S)"
)
_EXACT_KEYS = {"=0": "zero", "=1": "one", "=2": "two"}
_NUMBER_SIGN = re.compile("(?<!')#")
_QUOTES_A_BRACE = re.compile(rf"(?<!')'(?=[{{}}#{TOKEN_START}])")


class Insert(NamedTuple):
    """Syntax that a token stands for while its sentence is translated."""

    text: str
    numbered: str | None = None  # as in a Directive


class Choice(NamedTuple):
    """A selection that a token stands for: its syntax, with a branch between each two parts of it."""

    syntax: list[str]
    branches: list[list["Segment"]]
    plural_keys: set[str] | None = None  # the plural categories that it covers
    warning: str = ""


@dataclass(frozen=True)
class Syntax:
    """That of one line or message."""

    tokens: list[Insert | Choice] = field(default_factory=list)
    reserved: str = ""  # the characters that a translation must double
    is_icu: bool = False

    def token_for(self, content: Insert | Choice) -> str:
        self.tokens.append(content)
        return f"{TOKEN_START}{len(self.tokens) - 1}{TOKEN_END}"

    def numbers_in(self, text: str) -> list[int]:
        return list(map(int, _TOKEN.findall(text))) if self.tokens else []

    def arguments_in(self, text: str) -> list[int]:
        """The tokens of the arguments that only their order tells apart."""
        return [n for n in self.numbers_in(text) if getattr(self.tokens[n], "numbered", None) is not None]

    @cached_property
    def can_number(self) -> bool:
        return all(own.numbered != "" for own in self.tokens if isinstance(own, Insert))

    def substituted(self, text: str, written: Callable[[int], str]) -> str:
        return _TOKEN.sub(lambda token: written(int(token[1])), text) if self.tokens else text

    def as_source(self, text: str) -> str:
        """With the inserts as they were typed. A choice stays a token."""

        def typed(token: re.Match[str]) -> str:
            return content.text if isinstance(content := self.tokens[int(token[1])], Insert) else token[0]

        return _TOKEN.sub(typed, text)

    def escaped(self, text: str) -> str:
        """What a model wrote, such that the message's grammar takes it for text."""
        for character in self.reserved:
            text = text.replace(character, 2 * character)
        return text

    def unquoted(self, text: str) -> str:
        """In ICU, the apostrophe of l'{name} would start a quotation."""
        return _QUOTES_A_BRACE.sub("''", text) if self.is_icu else text


NO_SYNTAX = Syntax()


class Segment(NamedTuple):
    """A stretch of a line with no break in it. `before` and `after` are copied."""

    text: str
    before: str = ""
    after: str = ""
    syntax: Syntax = NO_SYNTAX
    accelerator: Accelerator | None = None


def segments_of(line: str, language: str, known_words: Callable[[], Container[str]]) -> list[Segment]:
    """A plain line is one segment. A message is cut at its line breaks and tabs."""
    if not isinstance(line, Message):
        if not (text := clean(line)):
            return [Segment("")]
        indent, syntax = line[: len(line) - len(line.lstrip(" \t\u3000"))], NO_SYNTAX
        if _MAY_HOLD_SYNTAX.search(text):
            text, syntax = _with_tokens(_without_tokens(text), frozenset(), Syntax(), language)
        marker = _marker_of(text, language)
        return [Segment(text[len(marker) :], indent + marker, "", syntax)]
    text, accelerator = _without_tokens(line), None
    if line.accelerators and not _BREAK.search(text.strip()) and not any(find_selections(text)):
        text, accelerator = without_accelerator(text, line.accelerators, known_words())
    text, syntax = _with_tokens(text, line.flags, Syntax(reserved=reserved_characters(line.flags)), language)
    first, *others = _segments(text, syntax, language)
    if accelerator:
        accelerator = accelerator._replace(before=accelerator.before.removeprefix(first.before))
    return [first._replace(accelerator=accelerator), *others]


def _without_tokens(text: str) -> str:
    return text.replace(TOKEN_START, "").replace(TOKEN_END, "")


def _segments(text: str, syntax: Syntax, language: str) -> Iterator[Segment]:
    start, core = len(text) - len(text.lstrip()), text.strip()
    parts, before = [*_BREAK.split(core), text[start + len(core) :]], text[:start]
    for part, after in zip(parts[::2], parts[1::2], strict=True):
        marker = _marker_of(part, language)
        part = _CONTROL.sub(lambda control: syntax.token_for(Insert(control[0])), part[len(marker) :])
        yield Segment(
            clean(part.replace("''", "'") if "'" in syntax.reserved else part), before + marker, after, syntax
        )
        before = ""


def _marker_of(text: str, language: str) -> str:
    if not (marker := _MARKER.match(text)):
        return ""
    if marker["ordinal"] and has_dotted_ordinals(language):  # 2. světová válka, or 17. Mai
        word = text[marker.end() : marker.end() + 20].split()[0]
        if word[0].islower() or conventions_of(language).is_month(folded(word).rstrip(",.:")):
            return text[: marker.start("ordinal")]
    return marker[0]


def _with_tokens(
    text: str, flags: frozenset[str], syntax: Syntax, language: str, depth: int = 0, counts: bool = False
) -> tuple[str, Syntax]:
    """`counts` is whether the text lies in one of ICU's plurals, where # stands for the number."""
    is_format = any(flag.endswith("-format") and not flag.startswith(("no-", "icu")) for flag in flags)
    selections = list(find_selections(text)) if "{" in text and not is_format else []
    if any(selection.kind != "fluent" for selection in selections) or "icu-format" in flags:
        syntax = replace(syntax, is_icu=True)
    found: list[tuple[int, int, Insert | Choice]]
    found = [(s.start, s.end, _choice(text, s, flags, syntax, language, depth, counts)) for s in selections]
    found += [(d.start, d.end, Insert(text[d.start : d.end], d.numbered)) for d in find_directives(text, flags)]
    found += [(*sign.span(), Insert("#")) for sign in _NUMBER_SIGN.finditer(text) if counts]
    parts, place = [], 0
    for start, end, content in sorted(found, key=lambda each: each[0]):
        if start >= place:
            parts += [text[place:start], syntax.token_for(content)]
            place = end
    return "".join([*parts, text[place:]]), syntax


def _choice(
    text: str, selection: Selection, flags: frozenset[str], syntax: Syntax, language: str, depth: int, counts: bool
) -> Choice:
    whole = text[selection.start : selection.end]
    if not selection.branches:
        return Choice([whole], [], warning=f"'{whole:.40}' is not a valid {selection.kind}, so it was not translated.")
    if depth >= MAX_SELECTION_DEPTH or len(whole) > MAX_SELECTION_CHARACTERS:
        limits = f"{MAX_SELECTION_CHARACTERS:,} characters or {MAX_SELECTION_DEPTH} levels"
        return Choice([whole], [], warning=f"'{whole:.40}' has over {limits}, so it was not translated.")
    edges = [selection.start, *(edge for branch in selection.branches for edge in branch), selection.end]
    counts = counts or selection.kind in ("plural", "selectordinal")
    branches = (_with_tokens(text[a:b], flags, syntax, language, depth + 1, counts) for a, b in selection.branches)
    is_plural = selection.kind == "plural" or (selection.kind == "fluent" and "one" in selection.keys)
    return Choice(
        [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)],
        [list(_segments(branch, own, language)) for branch, own in branches],
        {"other", *(_EXACT_KEYS.get(key, key) for key in selection.keys)} if is_plural else None,
    )
