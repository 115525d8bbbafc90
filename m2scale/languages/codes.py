"""What a language code means."""

import re


def plain_language(code: str) -> str:
    """Without its region or script: pt for pt-BR."""
    return re.split("[-_]", code.lower())[0]
