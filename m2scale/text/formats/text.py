"""Plain text, a line at a time."""

from m2scale.text.formats import Document


def read(content: bytes, encoding: str) -> Document:
    return Document(content.decode(encoding).split("\n"), lambda translations, _: "\n".join(translations).encode())
