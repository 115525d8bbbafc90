"""What a translation must carry over: placeholders, addresses, code, emoji and numbers."""

from collections.abc import Iterator
from functools import cache

import regex

from m2scale.text.basic_spans import ADDRESS, APART, EMOJI, PLACEHOLDER, URL_REST, WORD_CHARACTER, Kind, Span
from m2scale.text.locales import conventions_of
from m2scale.text.printf import LIKELY_DIRECTIVE

LONGEST_NUMBER = 40  # a longer one is data, such as a key or a list, and is kept like a placeholder
# A token stands for syntax that a message's grammar has taken out. Its ends are noncharacters, which no text holds.
TOKEN_START, TOKEN_END = "\ufdd1", "\ufdd2"

_LATIN_END = r"(?![A-Za-z\d_])"
_ADDRESS = [
    *ADDRESS,
    rf"{APART}(?<![.-])[a-z0-9-]{{1,63}}(?:\.[a-z0-9-]{{1,63}}){{0,5}}\.[a-z]{{2,6}}/[a-zA-Z0-9]{URL_REST}",
    rf"(?<![^\s(])#\p{{L}}{WORD_CHARACTER}{{1,100}}",
]
_PLACEHOLDER = [
    rf"{TOKEN_START}\d+{TOKEN_END}",
    r"%[A-Z_]{3,50}\b%?",
    LIKELY_DIRECTIVE,
    r"\$t\((?:[^()]|\([^()]{0,100}\)){1,200}\)|\$[A-Za-z_]\w{0,50}\$",  # i18next's nesting, WebExtensions
    # Fluent's placeables: a variable, term, message, function or literal.
    r"""\{ {1,3}(?:[$-]?[A-Za-z][\w.-]{0,80}(?:\([^{}()]{0,200}\))?|"[^"]{0,100}") {0,3}\}""",
    *PLACEHOLDER,
    r"(?<![\w\\])\\[nrt]|\\[nt](?![a-z])|\\u[0-9a-fA-F]{4}",  # escapes, as Android's strings have them
    r"""(?<![^\s(\["'`])(?:-[A-Za-z?](?:, ?|\|))?--[a-z][a-z0-9-]{1,50}(?<!-)""",  # a command's option
]
_EMOTICON = r"(?<!\S)(?:[:;]['-]?(?:\){1,3}|\({1,3}|[DPp])|<3|\^_?\^)(?![^\s.,!?])"

_CURRENCY = r"(?:(?:US|CA|AU|NZ|HK|[ACR])?\$|\p{Sc})"
_PERCENT = "[%％٪‰]"
_GAP = r"[ \xa0\u202f\u2009]"
_FIGURE = rf"(?:\d{{1,3}}(?:{_GAP}\d{{3}})+(?!\d)|\d+)(?:[.,:'’٫٬，．：]\d+)*"
_TELEPHONE = (
    r"(?!\d{1,3}(?: \d{3})+(?! ?\d))\d{2,4}(?: \d{2,4}){2,5}(?!\d)|"
    r"(?:\+\d{1,3}(?: ?\(\d{1,4}\))?|\(\d{3,5}\)(?= ?\d{3})|0\d{2,4})(?:[ /-]?\d{2,8}| \d(?= \d\d)){2,6}(?!\d)"
)
_CODE = r"(?:[A-Za-z]+\d|\d+[A-Za-z]+\d)[A-Za-z\d]*(?:\.\d+)*"  # A4, 1v1
_SIGN = r"(?:(?<![^\s(])[-+−±])?"
# Burmese is often typed with digits in place of the letters and marks that they look like.
_NO_LETTER = r"(?!(?<=[\p{Myanmar}--\d])[\u1090-\u1099]|(?<!\d)(?:၀(?![\d.,:])|၄င))"
_NUMBER = (
    rf"{APART}(?:{_CODE}|{_TELEPHONE})"
    rf"|{_NO_LETTER}{_SIGN}(?:{_CURRENCY}{_GAP}?-?|{APART}{_PERCENT}|{APART})(?:(?<![^\s(\p{{Sc}}+−-])\.)?{_FIGURE}"
    rf"(?:{_PERCENT}?[-–/~]{_CURRENCY}?{_FIGURE})*(?!\ufe0f?\u20e3)"
    rf"(?:%%|{_GAP}?(?:{_PERCENT}|\p{{Sc}})(?![A-Za-z\d{{(_%])|°(?:[CF]{_LATIN_END})?)?"
)

_PATTERNS: dict[Kind, str] = {
    "address": "|".join(_ADDRESS),
    "placeholder": "|".join(_PLACEHOLDER),
    "emoji": f"{EMOJI}|{_EMOTICON}",
    "number": _NUMBER,
}
_MAY_HOLD_A_SPAN = regex.compile(
    r"[\d@#^/\\{%$&`_(\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]|[.:;]\S|--",
)
_LETTER = regex.compile(r"\p{L}")


def find_spans(text: str, language: str = "") -> Iterator[Span]:
    """A date, a time, a range, a telephone number or an amount with its signs is one span of the kind `number`."""
    if _MAY_HOLD_A_SPAN.search(text):
        for match in _pattern("%" in text and conventions_of(language).percent_comes_first).finditer(text):
            kind: Kind = next((kind for kind in _PATTERNS if match[kind]), "number")
            is_data = kind == "number" and len(match[0]) > LONGEST_NUMBER
            yield Span(match.start(), match.end(), match[0], "placeholder" if is_data else kind)


@cache
def _pattern(percent_comes_first: bool) -> regex.Pattern[str]:
    """In Turkish, %8 is a number and no argument."""
    first = [rf"(?=%\d+(?![\d$A-Za-z]))(?:{_NUMBER})"] * percent_comes_first
    return regex.compile("|".join([*first, *(f"(?P<{kind}>{own})" for kind, own in _PATTERNS.items())]), regex.V1)


def has_letters(text: str) -> bool:
    return bool(_LETTER.search(text))


def has_words(text: str) -> bool:
    """Whether there is anything to translate."""
    place = 0
    for span in find_spans(text):
        if has_letters(text[place : span.start]):
            return True
        place = span.end
    return has_letters(text[place:])
