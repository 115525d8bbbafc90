"""The parts of a message that choose among texts: ICU's plural and select, and Fluent's select expressions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_SELECTION_CHARACTERS = 10_000  # a longer one is kept as it is, so that one line cannot take a server's whole turn

_BRACE = re.compile(r"''|'[{}][^']{0,20}'|[{}]")  # ICU quotes a literal brace with apostrophes
_ICU_HEAD = re.compile(r"\{\s*[\w.$-]{1,100}\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?")
_ICU_KEY = re.compile(r"\s*(=?[\w.-]{1,100})\s*(?=\{)")
_ICU_END = re.compile(r"\s*\}")
_FLUENT_HEAD = re.compile(r"\{\s*[$A-Za-z-][^{}\n]{0,200}?->(?=\s*\*?\[)")
_FLUENT_KEY = re.compile(r"\*?\[ *([\w.-]{1,100}) *\]|\{")


class Selection(NamedTuple):
    start: int
    end: int
    kind: str  # ICU's plural, selectordinal or select; or fluent
    keys: list[str]
    branches: list[tuple[int, int]]  # where each text is. All that lies around them is syntax.


def find_selections(text: str) -> Iterator[Selection]:
    """The outermost ones. One whose syntax is broken has no branches."""
    closing, place = _closing_braces(text), 0
    for start in sorted(closing):
        if start < place:
            continue
        end = closing[start] + 1
        if head := _ICU_HEAD.match(text, start, end):
            kind, branches = head[1], _icu_branches(text, head.end(), closing)
        elif head := _FLUENT_HEAD.match(text, start, end):
            kind, branches = "fluent", _fluent_branches(text, head.end(), end - 1, closing)
        else:
            continue
        yield Selection(start, place := end, kind, [key for key, _ in branches], [extent for _, extent in branches])


def _closing_braces(text: str) -> dict[int, int]:
    """For each opening brace that is closed, where. Fluent has no quoting, and ICU's is often forgotten."""
    for braces in (_BRACE, re.compile("[{}]")):
        closing, opened, is_balanced = dict[int, int](), list[int](), True
        for brace in braces.finditer(text):
            if brace[0] == "{":
                opened.append(brace.start())
            elif brace[0] == "}" and opened:
                closing[opened.pop()] = brace.start()
            elif brace[0] == "}":
                is_balanced = False
        if is_balanced and not opened:
            break
    return closing


def _icu_branches(text: str, place: int, closing: dict[int, int]) -> list[tuple[str, tuple[int, int]]]:
    branches = []
    while (key := _ICU_KEY.match(text, place)) and key.end() in closing:
        branches.append((key[1], (key.end() + 1, closing[key.end()])))
        place = closing[key.end()] + 1
    return branches if _ICU_END.match(text, place) else []


def _fluent_branches(text: str, place: int, end: int, closing: dict[int, int]) -> list[tuple[str, tuple[int, int]]]:
    keys = []
    while found := _FLUENT_KEY.search(text, place, end):
        keys += [found] if found[1] else []
        place = closing.get(found.start(), found.end() - 1) + 1
    ends = [*(key.start() for key in keys[1:]), end]
    return [(key[1], (key.end(), last)) for key, last in zip(keys, ends, strict=False)]
