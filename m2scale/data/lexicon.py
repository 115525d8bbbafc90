"""Word-by-word translation with an induced lexicon."""

import json
from dataclasses import dataclass

import regex

from m2scale import storage
from m2scale.data.prepared import Manifest, read_hashed
from m2scale.data.views import view_name
from m2scale.data.vocabulary import UNSPACED

WORD = regex.compile(rf"[{UNSPACED}]|[\w--[{UNSPACED}]]+(?:['’]\w+)?|\S", regex.V1)
_NEEDLESS_SPACE = regex.compile(rf" (?=[.,;:!?)])|(?<=[(¿¡]) |(?<=[{UNSPACED}]) (?=[{UNSPACED}])")


@dataclass(frozen=True)
class Lexicon:
    words: dict[str, str]  # from lower case to the usual spelling

    @classmethod
    def of(cls, manifest: Manifest, source: str, target: str) -> "Lexicon":
        location = storage.join(manifest.store, manifest.lexicons[view_name(source, target)])
        return cls(json.loads(read_hashed(location))[source])

    def translate(self, line: str) -> str:
        """Translate each word alone. An unknown word is copied."""
        text = _NEEDLESS_SPACE.sub("", " ".join(self.words.get(word.lower(), word) for word in WORD.findall(line)))
        is_capitalized = next((letter.isupper() for letter in line if letter.isalpha()), False)
        return regex.sub(r"\p{L}", lambda letter: letter[0].upper(), text, count=1) if is_capitalized else text
