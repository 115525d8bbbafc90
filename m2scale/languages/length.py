"""How long a text is, whatever its script."""

import re

# One Han character says about as much as three Latin letters; a kana, Hangul or Ethiopic syllable as two.
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_SYLLABLES = re.compile("[\u1200-\u139f\u3040-\u30ff\uac00-\ud7af]")


def letters(text: str) -> int:
    """A length that is comparable between scripts, with or without spaces."""
    if text.isascii() or max(text) < "\u1200":
        return len(text)
    return len(text) + 2 * len(_HAN.findall(text)) + len(_SYLLABLES.findall(text))
