"""The syntax of a gettext PO file. Entries remember their lines, so that the others need not be written anew."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_KEYWORD = re.compile(r"(msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*(\d{1,2})\s*\])?)\s*(?=\"|$)")
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"\s*')
_ESCAPE = re.compile(r"((?:\\(?:[0-7]{1,3}|x[0-9a-fA-F]{1,2}))++)|\\(.)")
_LETTERS = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_RAW_BYTES = range(0xDC80, 0xDD00)  # what surrogateescape makes of bytes that are no text
_ESCAPED = {code: f"\\{code & 255:03o}" for code in (*range(32), 127, *_RAW_BYTES)}
_ESCAPED |= {ord(c): f"\\{own}" for own, c in _LETTERS.items()}


@dataclass
class Entry:
    """Lines are counted from 0, and `spans` says from which line to which each keyword's string goes."""

    first_line: int
    flags: list[str] = field(default_factory=list)
    strings: dict[str, str] = field(default_factory=dict)  # by keyword, such as msgid or msgstr[1]
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def sources(self) -> list[str]:
        return [self.strings[keyword] for keyword in ("msgid", "msgid_plural") if keyword in self.strings]

    @property
    def translations(self) -> dict[str, str]:
        return {keyword: text for keyword, text in self.strings.items() if keyword.startswith("msgstr")}

    @property
    def is_header(self) -> bool:
        return not self.strings["msgid"] and "msgctxt" not in self.strings


def parse(lines: list[str], encoding: str) -> Iterator[Entry]:
    """The entries, without the obsolete ones. `encoding` is that of the bytes which octal and hex escapes spell."""
    entry, chunks = Entry(0), dict[str, list[str]]()
    for number, line in enumerate([*map(str.strip, lines), "#"]):
        keyword, is_complete = _KEYWORD.match(line), any(key.startswith("msgstr") for key in reversed(chunks))
        if is_complete and (line.startswith("#") or (keyword and keyword[1] in ("msgctxt", "msgid"))):
            entry.strings = {key: _unescaped("".join(own), encoding) for key, own in chunks.items()}
            yield entry
            entry, chunks = Entry(number), {}
        if line.startswith("#"):
            if chunks:
                raise ValueError(f"line {min(entry.spans.values())[0] + 1} starts an entry that has no msgstr")
            if line.startswith("#~"):
                entry = Entry(number + 1)
            elif line.startswith("#,"):
                entry.flags += line[2:].replace(",", " ").split()
        elif line:
            if keyword:
                name = f"msgstr[{int(keyword[2])}]" if keyword[2] else keyword[1]
                if name in chunks or (name not in ("msgctxt", "msgid") and "msgid" not in chunks):
                    raise ValueError(f"line {number + 1} has a {name} out of place")
                chunks[name], entry.spans[name] = [], (number, number)
            strings = _strings(line, keyword.end() if keyword else 0)
            if strings is None or not chunks:
                raise ValueError(f"line {number + 1} is no comment, keyword or quoted string: {line!r:.60}")
            name = next(reversed(chunks))
            chunks[name] += strings
            entry.spans[name] = entry.spans[name][0], number + 1


def _strings(line: str, place: int) -> list[str] | None:
    strings = []
    while found := _STRING.match(line, place):
        strings.append(found[1])
        place = found.end()
    return strings if line[place : place + 1] in ("", "#") else None


def _unescaped(text: str, encoding: str) -> str:
    def replacement(escape: re.Match[str]) -> str:
        if not escape[1]:
            return _LETTERS.get(escape[2], escape[2] if escape[2] in "'?" else escape[0])
        codes = (int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in escape[1].split("\\")[1:])
        return bytes(code & 255 for code in codes).decode(encoding, "surrogateescape")

    return _ESCAPE.sub(replacement, text)


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPED)}"'


def string_lines(keyword: str, text: str) -> list[str]:
    """A keyword and its string, which gets a line for each of its own lines, as gettext's tools write it."""
    rows = re.findall(r"[^\n]*\n|[^\n]+", text)
    return [f'{keyword} ""', *map(_quoted, rows)] if len(rows) > 1 else [f"{keyword} {_quoted(text)}"]
