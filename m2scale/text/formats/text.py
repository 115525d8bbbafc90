"""Plain text, a line at a time. Line ends and a byte-order mark stay as they are."""

import re

from m2scale.text.formats import Document

_LINE_END = re.compile(r"(\r\n|\r|\n)")


def decoded(content: bytes, encoding: str) -> tuple[str, str]:
    """A file's byte-order mark, if it has one, and the text after it."""
    text = content.decode(encoding)
    if 4 * text.count("\0", 0, 1000) > min(len(text), 1000):  # UTF-16 with no byte-order mark
        raise UnicodeError
    return ("\ufeff", text[1:]) if text.startswith("\ufeff") else ("", text)


def rows_of(text: str) -> list[tuple[str, str]]:
    """Each line and its line end. The last has none."""
    parts = _LINE_END.split(text)
    return list(zip(parts[::2], [*parts[1::2], ""], strict=True))


def read(content: bytes, encoding: str) -> Document:
    """As in a stream of lines, a stray CR ends no line, and a blank line comes back empty."""
    mark, text = decoded(content, encoding)
    ends_with_cr = "\n" not in text and text.count("\r") > 1
    parts = re.split("(\r)" if ends_with_cr else "(\r?\n)", text)

    def write(translations: list[str], language: str) -> bytes:
        rows = zip(translations, parts[::2], [*parts[1::2], ""], strict=True)
        written = ((old if new and new.split() == old.split() else new) + end for new, old, end in rows)
        return "".join([mark, *written]).encode()

    return Document(parts[::2], write)
