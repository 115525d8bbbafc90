"""Matches the language codes inside a file to those of the config."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence


def _canonical(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def looks_like_code(text: str) -> bool:
    return bool(re.fullmatch(r"([a-z]{2,3}|[A-Z]{2,3})([-_][A-Za-z0-9]{2,8})*", text.strip()))


def find_code(language: str, codes: Iterable[str]) -> str | None:
    """The code that serves `language`: itself in any case, or else a regional form, as en-GB serves en."""
    wanted, regional = _canonical(language), None
    for code in codes:
        if _canonical(code) == wanted:
            return code
        if regional is None and _canonical(code).startswith(f"{wanted}-"):
            regional = code
    return regional


def plain_codes(codes: Sequence[str]) -> list[str]:
    """Language names for a file's codes. A region is dropped, unless the file has one language in several."""
    distinct = {_canonical(code): code.strip() for code in reversed(codes)}
    variants = Counter(code.partition("-")[0] for code in distinct)
    names = []
    for code in codes:
        primary = _canonical(code).partition("-")[0]
        suffix = distinct[_canonical(code)][len(primary) :]
        is_region = re.fullmatch(r"[-_]([A-Za-z]{2}|\d{3})", suffix)
        names.append(primary if is_region and variants[primary] == 1 else primary + suffix)
    return list(dict.fromkeys(names))
