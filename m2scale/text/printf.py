"""Format strings: the directives of printf, and the fields of Python's str.format and its relatives."""

import re
from collections.abc import Iterator, Set
from typing import NamedTuple

_POSITION = r"(?:\d{1,3}\$)"
_SIZE = rf"(?:\*{_POSITION}?|\d{{1,4}})"
_LENGTH = "(?:hh|ll|[hlLqjzZt])"
_MACRO = r"<PRI\w{1,20}>"  # gettext's spelling of C's PRIu64
# Where nothing says that a text is a format string. It leaves out "5%ig", "100% sure" and the Turkish "%15".
LIKELY_DIRECTIVE = (
    rf"(?<!\d)%(?:%|(?:{_POSITION}|\(\w{{1,50}}\))?[-+#0',]{{0,3}}{_SIZE}?(?:\.{_SIZE})?"
    rf"(?:{_LENGTH}?[diouxXeEfFgGcspr@]|[mnaASbqv](?![a-z])|{_MACRO}))"
)
_DIRECTIVE = (
    rf"%(?:%|(?:{_POSITION}|\([^()]{{0,100}}\)|\[\d{{1,3}}\])?[-+ #0',I]{{0,6}}{_SIZE}?(?:\.{_SIZE}?)?"
    rf"(?:{_MACRO}|{_LENGTH}?[a-zA-Z@]))"
)
_FIELD = r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]{0,50}\}){0,100}\}"
_LIKELY_FIELD = r"(?<![{$%#])\{(?:![rsa])?(?::[^{}\s]{1,20})?\}"
_ENCODED_BYTE = re.compile("%[0-9A-Fa-f]{2}")
_SHELL = r"\$\{\w{1,100}\}|\$[A-Za-z_]\w*"

# gettext's names for the languages. In those that can number their arguments, a translation may reorder them.
_NUMBERED_PRINTF = {"c", "objc", "java-printf", "javascript", "php", "perl", "awk", "tcl", "ruby", "elisp", "d"}
_PRINTF = _NUMBERED_PRINTF | {"python", "lua", "go", "boost", "gcc-internal", "object-pascal", "sh-printf"}
_NUMBERED_FIELDS = {"python-brace", "c++", "rust"}
_FIELDS = _NUMBERED_FIELDS | {"csharp"}
_OTHER_GRAMMARS = {
    "sh": _SHELL,
    "qt": r"%L?\d{1,2}",
    "qt-plural": r"%L?n",
    "kde": r"%\d{1,2}",
    "boost": r"%\d{1,2}%",
    "gcc-internal": r"%[<>']",
    "ruby": r"%<\w{1,50}>[-+ #0-9.]{0,10}[a-zA-Z]|%\{\w{1,50}\}",
}
_NAMES_ITS_ARGUMENT = re.compile(r"%(?:\d+[$%]|[(\[{<](?!PRI)|[%>']|m$|L?\d+$)|\{(?![:!}])|\}|\$")


class Directive(NamedTuple):
    start: int
    end: int
    numbered: str | None  # with its arguments' numbers; "" if they cannot be written, and None if its order is free


def find_directives(text: str, flags: Set[str]) -> Iterator[Directive]:
    """By the grammars that gettext's flags name, such as c-format. With no such flag, the likely ones."""
    languages, taken = _languages(flags), 0
    patterns = [pattern for name, pattern in _OTHER_GRAMMARS.items() if name in languages]
    patterns += [_DIRECTIVE] * bool(languages & _PRINTF) + [_FIELD] * bool(languages & _FIELDS)
    for match in re.finditer("|".join(patterns) or rf"(?!%[A-Z_]{{3}}){LIKELY_DIRECTIVE}|{_LIKELY_FIELD}", text):
        if not patterns and _is_in_a_url(text, match.start()):
            continue
        numbered = None
        if not _NAMES_ITS_ARGUMENT.match(found := match[0]):
            if found[0] == "{":
                numbered = f"{{{taken}{found[1:]}" if languages & _NUMBERED_FIELDS and "{" not in found[1:] else ""
            else:
                numbered = _with_positions(found, taken) if languages & _NUMBERED_PRINTF else ""
            taken += 1 + found.count("*")
        yield Directive(*match.span(), numbered)


def reserved_characters(flags: Set[str]) -> str:
    """Those that such a format string must double, where they stand for themselves."""
    languages = _languages(flags)
    return "%" * bool(languages & _PRINTF) + "{}" * bool(languages & _FIELDS) + "'" * ("java" in languages)


def _is_in_a_url(text: str, place: int) -> bool:
    """Whether the % there is an encoded byte, as in a%2Fb."""
    before = text[max(0, place - 500) : place].rpartition(" ")[2]
    return bool(_ENCODED_BYTE.match(text, place)) and any(mark in before for mark in ("://", "www.", '="'))


def _languages(flags: Set[str]) -> set[str]:
    return {flag.removeprefix("possible-").removesuffix("-format") for flag in flags if flag.endswith("-format")}


def _with_positions(directive: str, taken: int) -> str:
    """A * takes an argument of its own, before the value's: %.*s becomes %2$.*1$s."""
    first, *rest = directive[1:].split("*")
    stars = "".join(f"*{taken + number}${part}" for number, part in enumerate(rest, start=1))
    return f"%{taken + len(rest) + 1}${first}{stars}"
