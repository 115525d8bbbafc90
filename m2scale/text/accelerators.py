"""The mark before a menu label's access key, as in E&xit or Page Set_up."""

from collections.abc import Container
from typing import NamedTuple

import regex

from m2scale.text.items import OWN_TAG
from m2scale.text.spans import TOKEN_END, TOKEN_START, find_spans

_ENTITY = regex.compile(r"&(?:[a-z]{2,10}|#\w{1,7});")
_NO_WORD = regex.compile(rf"<[/A-Za-z{OWN_TAG}][^<>]*>|{TOKEN_START}\d+{TOKEN_END}")
_ON_A_KEY = regex.compile(r"[\p{LC}\p{Arabic}\p{Hebrew}&&\p{L}]", regex.V1)
_ENDING = regex.compile(r"(?r)[\s.…:：]*$")
_LONGEST_LABEL = 200


class Accelerator(NamedTuple):
    mark: str
    before: str  # the plain label up to the key
    key: str

    def put_into(self, label: str) -> str:
        """Before the same letter if there is one, and else the first. Chinese and its like get it in brackets."""
        if label.startswith(self.before + self.key):
            return f"{self.before}{self.mark}{label[len(self.before) :]}"
        words = _NO_WORD.sub(lambda found: " " * len(found[0]), label)
        for span in find_spans(words):
            words = words[: span.start] + " " * len(span.text) + words[span.end :]
        key = regex.escape(self.key)
        if (
            found := regex.search(rf"(?i)\b{key}", words)
            or regex.search(f"(?i){key}", words)
            or _ON_A_KEY.search(words)
        ):
            return label[: found.start()] + self.mark + label[found.start() :]
        end = ending.start() if (ending := _ENDING.search(label)) else len(label)
        return f"{label[:end]}({self.mark}{self.key.upper()}){label[end:]}"


def without_accelerator(label: str, marks: str, known_words: Container[str]) -> tuple[str, Accelerator | None]:
    """The plain label, and its accelerator if it has exactly one. Those of AT&T and max_size are none."""
    for mark in marks if len(label) <= _LONGEST_LABEL else "":
        sign = regex.escape(mark)
        if bracketed := regex.search(rf"\({sign}([A-Z\d])\)", label):
            return label.replace(bracketed[0], "", 1), Accelerator(mark, label, bracketed[1])
        marked = regex.finditer(rf"(?<![\w{sign}$%{{/])([^\W_]*){sign}([^\W_]+)(?![\w{sign}]|\(\)|\.\w)", label)
        found = [m for m in marked if not _ENTITY.match(label, m.end(1)) and _is_word(m[1], m[2], mark, known_words)]
        if len(found) == 1:
            before, after = label[: found[0].end(1)], label[found[0].start(2) :]
            return before + after, Accelerator(mark, before, after[0])
    return label, None


def _is_word(start: str, rest: str, mark: str, known_words: Container[str]) -> bool:
    word = start + rest
    if not start or word.istitle() or word.lower() in known_words:
        return True
    return not word.isupper() and (mark != "_" or min(len(start), len(rest)) == 1)
