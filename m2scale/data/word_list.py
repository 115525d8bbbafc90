"""The common words of a language's training text, for correcting typos. They are stored in its vocabulary's file.

That file is a protocol buffer, whose readers skip a field that they do not know. The list is the last field, and ends
with its own length and a mark, so that it can be found with no parser.
"""

from collections import Counter
from collections.abc import Iterable

import regex

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
LONGEST_WORD = 30

_FIELD = 200  # the first that SentencePiece leaves to others
_LENGTH_FIRST = 2  # its wire type
_MARK = b"\nm2scale common words"
_UNFILTERED_MARK = b"\nm2scale words"  # format 2 listed every word, and the rarest in the order of their sentences


def word_list_field(sentences: Iterable[str], limit: int, min_sentences: int, known: Iterable[str] = ()) -> bytes:
    """The words that occur in enough sentences to reveal none of them, commonest first; then the `known` ones."""
    counts = Counter(word for line in sentences for word in set(WORD.findall(line)) if len(word) <= LONGEST_WORD)
    common = sorted((word for word, n in counts.items() if n >= min_sentences), key=lambda word: (-counts[word], word))
    return _field("\n".join(list(dict.fromkeys([*common, *known]))[:limit]).encode(), _MARK)


def words_in(model: bytes) -> list[str]:
    return _content(model).decode(errors="replace").splitlines()


def has_unfiltered_list(model: bytes) -> bool:
    return model.endswith(_UNFILTERED_MARK)


def without_word_list(model: bytes) -> bytes:
    return model[: len(model) - len(_field(_content(model), _mark_of(model)))]


def without_unfiltered_list(model: bytes) -> bytes:
    return without_word_list(model) if has_unfiltered_list(model) else model


def _mark_of(model: bytes) -> bytes:
    return next((mark for mark in (_MARK, _UNFILTERED_MARK) if model.endswith(mark)), b"")


def _content(model: bytes) -> bytes:
    if not (mark := _mark_of(model)):
        return b""
    end = len(model) - len(mark) - 4
    return model[end - int.from_bytes(model[end : end + 4], "little") : end]


def _field(content: bytes, mark: bytes) -> bytes:
    value = content + len(content).to_bytes(4, "little") + mark
    return _varint(_FIELD << 3 | _LENGTH_FIRST) + _varint(len(value)) + value if content else b""


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
