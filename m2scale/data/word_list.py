"""The words of a language's training text, commonest first. They travel inside its vocabulary's file.

That file is a protocol buffer, whose readers pass over a field that they do not know. The list is the last field,
and ends with its own length, so that it can be found with no parser.
"""

from collections import Counter
from collections.abc import Iterable

import regex

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
LONGEST_WORD = 30

_FIELD = 200  # the first that SentencePiece leaves to others
_LENGTH_FIRST = 2  # its wire type
_MARK = b"\nm2scale words"


def word_list_field(lines: Iterable[str], most: int, known: Iterable[str] = ()) -> bytes:
    counts = Counter(word for line in lines for word in WORD.findall(line) if len(word) <= LONGEST_WORD)
    counts.update(known)
    content = "\n".join(word for word, _ in counts.most_common(most)).encode()
    field = content + len(content).to_bytes(4, "little") + _MARK
    return _varint(_FIELD << 3 | _LENGTH_FIRST) + _varint(len(field)) + field if content else b""


def words_in(model: bytes) -> list[str]:
    if not model.endswith(_MARK):
        return []
    end = len(model) - len(_MARK) - 4
    return model[end - int.from_bytes(model[end : end + 4], "little") : end].decode(errors="replace").split("\n")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
