"""The spans that training hides behind stand-ins, and that prepared data depends on.

A resumed run must draw the same batches as before, so these patterns never change. Translation adds to them in
`spans.py`.
"""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

import regex

from m2scale.data.vocabulary import UNSPACED

# A model sees one of these in place of a span. They are control characters, which no cleaned text holds, and which any
# vocabulary with byte fallback can spell.
STAND_INS = "\x01\x02\x03\x04\x05\x06\x07\x08"

WORD_CHARACTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--[{UNSPACED}\ufe0f\u20e3]]"  # of a script that parts its words
APART = rf"(?<!{WORD_CHARACTER})"
_IN_URL = r"""[^\s<>"“”„«»()\p{Extended_Pictographic}\u3000-\u303f\uff00-\uffef]"""
URL_REST = rf"(?:{_IN_URL}|\({_IN_URL}{{0,200}}\))*(?<![.,;:!?'’\]…])"
_ENDINGS = "com|org|net|edu|gov|io|txt|pdf|html?|xml|json|ya?ml|csv|docx?|xlsx?|od[tsp]|png|jpe?g|zip|exe|py|js|ini|md"
_PICTURE = r"\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*"

ADDRESS = [
    rf"{APART}(?:[a-zA-Z][a-zA-Z0-9+]{{1,15}}://|www\.|mailto:){_IN_URL}{URL_REST}",
    rf"{APART}(?<![.+-])[a-zA-Z0-9_.+-]{{0,64}}@[a-zA-Z0-9_-]{{1,63}}(?:\.[a-zA-Z0-9-]{{1,63}})*(?<!-)",
    rf"{APART}(?<![.-])[a-zA-Z0-9_-]{{1,63}}(?:\.[a-zA-Z0-9_-]{{1,63}}){{0,5}}\.(?:{_ENDINGS})\b(?:/{URL_REST})?",
    rf"(?<![^\s(\"“„])(?:[A-Z]:\\|(?:~|\.\.?)?/[\w.-]{{1,63}}/|~/){URL_REST}",
]
PLACEHOLDER = [
    r"\{\{[^{}]{1,100}\}\}|\{%[^{}]{1,100}%\}|[$%#]?\{(?:[^{}\s][^{}]{0,100})?\}",
    # Not 5%ig or 100% sure.
    r"(?<!\d)%(?:\d{1,2}\$|\(\w{1,50}\))?[-+#0]?\d{0,2}(?:\.\d{1,2})?(?:ll?|z)?[sdifuxXeEgGcpr@]"
    r"|%[A-Z_]{2,50}\b%?|(?<!\d)%\d\b",
    rf"{APART}\$(?:[A-Za-z_]\w{{0,50}}|\(\w{{1,50}}\))|&(?:[a-zA-Z]{{2,10}}|#\d{{1,7}}|#x[0-9a-fA-F]{{1,6}});",
    r"`[^`]{1,500}`|\b__[a-z]{1,50}__\b",
    rf"{APART}(?:(?:__)?[a-zA-Z0-9]{{1,50}}(?:_{{1,2}}[a-zA-Z0-9]{{1,50}})+_{{0,2}}(?:\(\))?|[a-zA-Z][a-zA-Z0-9.]{{0,50}}\(\))"
    rf"(?!{WORD_CHARACTER})",
]
EMOJI = rf"\p{{Regional_Indicator}}{{1,2}}|[0-9#*]\ufe0f?\u20e3|{_PICTURE}(?:\u200d{_PICTURE})*"
_THOUSANDS = r"[.,'’ \xa0\u202f\u2009]"
_NUMBER = (
    rf"(?:(?<![^\s(])[-+−])?{APART}"
    rf"(?:\d{{1,3}}(?:{_THOUSANDS}\d{{3}})+(?!\d)|\d+)(?:[.,:]\d+)*(?!\ufe0f?\u20e3)"
)
_NAME_WITH_DIGITS = rf"{APART}[A-Za-z]{{1,50}}\d[A-Za-z\d]*(?:\.\d+)*"

Kind = Literal["address", "placeholder", "emoji", "number"]
_PATTERNS: dict[Kind, str] = {
    "address": "|".join(ADDRESS),
    "placeholder": "|".join(PLACEHOLDER),
    "emoji": EMOJI,
    "number": f"{_NUMBER}|{_NAME_WITH_DIGITS}",
}
_SPAN = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items())
_MAY_HOLD_A_SPAN = regex.compile(r"[\d@/\\{%$&`_(\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]|[.:]\S")


class Span(NamedTuple):
    start: int
    end: int
    text: str
    kind: Kind


def find_basic_spans(text: str) -> Iterator[Span]:
    if _MAY_HOLD_A_SPAN.search(text):
        for match in _compiled().finditer(text):
            yield Span(match.start(), match.end(), match[0], next(kind for kind in _PATTERNS if match[kind]))


@cache
def _compiled() -> regex.Pattern[str]:
    return regex.compile(_SPAN, regex.V1)  # on first use, since translation never needs it
