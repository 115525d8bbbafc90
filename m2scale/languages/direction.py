"""A direction of translation."""

from collections.abc import Iterable
from itertools import permutations
from typing import NamedTuple

from m2scale.errors import UserError


class Direction(NamedTuple):
    """A source and a target language, spelt de:fr by users, metrics and stored indexes."""

    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> "Direction":
        source, _, target = text.strip().partition(":")
        if not (source and target) or ":" in target or source == target:
            raise UserError(f"'{text}' is not a direction: write two different languages, as in de:fr.")
        return cls(source, target)

    def __str__(self) -> str:
        return f"{self.source}:{self.target}"

    @property
    def reverse(self) -> "Direction":
        return Direction(self.target, self.source)


def directions_among(languages: Iterable[str]) -> list[Direction]:
    return [Direction(*pair) for pair in permutations(languages, 2)]


def parse_directions(text: str | None) -> list[Direction]:
    """Parse a command line's list, such as de:fr,fr:de."""
    return [Direction.parse(name) for name in text.split(",")] if text else []
