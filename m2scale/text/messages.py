"""A program's message, with what its catalogue says of its syntax."""

from collections.abc import Iterable
from typing import Self


class Message(str):
    """A text whose line breaks, tabs and margins stay. It is a string, so it goes wherever a line does.

    `flags` are gettext's, such as c-format. `accelerators` are the characters that may mark a menu's access key.
    """

    flags: frozenset[str]
    accelerators: str

    def __new__(cls, text: str, flags: Iterable[str] = (), accelerators: str = "") -> Self:
        message = super().__new__(cls, text)
        message.flags, message.accelerators = frozenset(flags), accelerators
        return message
