"""Finds a glossary's terms in a source."""

from collections.abc import Mapping

from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError

MAX_TERM_CHARACTERS = 200


class Glossary:
    def __init__(self, entries: Mapping[str, str]) -> None:
        self.entries = dict(entries)
        self._targets = {normalize(source).casefold(): normalize(target) for source, target in entries.items()}
        for entry in self._targets.items():
            if not all(0 < len(term) <= MAX_TERM_CHARACTERS for term in entry):
                raise UserError(f"Each glossary term needs 1 to {MAX_TERM_CHARACTERS} characters: {entry!r:.80}")
        self._lengths = sorted(set(map(len, self._targets)), reverse=True)

    def terms_for(self, source: str) -> list[str]:
        """The target terms of the longest matches, whatever their case. In a script with case, only whole words."""
        text, found, start = normalize(source).casefold(), [], 0

        def inside_word(place: int) -> bool:
            return 0 < place < len(text) and all(c.isdigit() or c != c.upper() for c in text[place - 1 : place + 1])

        while start < len(text):
            ends = (start + length for length in self._lengths if start + length <= len(text))
            end = next((end for end in ends if text[start:end] in self._targets and not inside_word(end)), 0)
            if end and not inside_word(start):
                found.append(self._targets[text[start:end]])
                start = end
            else:
                start += 1
        return list(dict.fromkeys(found))
