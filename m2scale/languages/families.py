"""Which languages a group's name covers, for models that are named after groups, as OPUS-MT's are."""

import re
from functools import cache

from langcodes.data_dicts import MACROLANGUAGES
from langcodes.registry_parser import parse_registry

from m2scale.languages.codes import is_language, plain_language

# ISO 639-5 families and OPUS-MT's own groups, with their larger languages. A member may be a group itself.
_GROUPS = {
    "ine": "bat cel gem grk iir itc sla hy sq",
    "bat": "lt lv",
    "cel": "br cy ga gd gv kw",
    "gem": "gmq gmw",
    "gmq": "da fo is nn no sv",
    "gmw": "af de en fy lb nl yi",
    "grk": "el",
    "iir": "inc ira",
    "inc": "as bn dv gu hi mr ne or pa sa sd si ur",
    "ira": "fa ku os ps tg",
    "itc": "roa la",
    "roa": "an ca co es fr gl it oc pt rm ro sc wa",
    "sla": "zle zls zlw",
    "zle": "be ru uk",
    "zls": "bg bs hr mk sl sr",
    "zlw": "cs pl sk",
    "afa": "cus sem ha",
    "cus": "om so",
    "sem": "am ar he mt ti",
    "nic": "alv",
    "alv": "bnt ee ff ig wo yo",
    "bnt": "lg ln ny rn rw sn st sw tn ts xh zu",
    "aav": "mkh",
    "mkh": "km vi",
    "map": "poz",
    "poz": "pqe pqw",
    "pqe": "fj mi sm to",
    "pqw": "phi id jv mg ms su",
    "phi": "ceb fil ilo",
    "sit": "zhx bo my",
    "zhx": "yue zh",
    "urj": "fiu",
    "fiu": "et fi hu se",
    "tut": "trk mn",
    "trk": "az ba cv kk ky tk tr tt ug uz",
    "cau": "ccs ab ce",
    "ccs": "ka",
    "dra": "kn ml ta te",
    "euq": "eu",
    "jpx": "ja",
    "tai": "lo th",
    "CELTIC": "cel",
    "NORTH_EU": "gmq af de fy nl",
    "NORWAY": "nn no",
    "ROMANCE": "itc",
    "SAMI": "se",
    "SCANDINAVIA": "gmq",
    "ZH": "zhx",
}
_WITHOUT_A_GROUP = frozenset(["ko"])
_LOWERCASE_CODES = re.compile(r"[a-z]{2,3}(_[a-z]{2,3})+")


def is_one_language(name: str) -> bool:
    """Whether the name is a single language's code, such as de or ceb, and not gmw, mul or ces_slk."""
    return _parts(name) == [name] and name not in _GROUPS and name not in _collections() and is_language(name)


def may_cover(name: str, language: str) -> bool:
    """False only if the language is known to be outside `name`, which is a code, a group, or several joined by + or _.

    So gmw covers nl and not fr, sh covers hr, and mul or an empty name may cover anything.
    """
    if len(parts := _parts(name)) > 1:
        return any(may_cover(part, language) for part in parts)
    code = plain_language(language)
    if name in _GROUPS:
        return code in _members(name) or code not in _WITHOUT_A_GROUP.union(*map(_members, _GROUPS))
    if not is_one_language(name):
        return True
    whole = "sh" if name in ("sh", "hbs") else plain_language(name)  # langcodes reads these two as sr-Latn
    return code == plain_language(name) or macrolanguage(code) == whole


def macrolanguage(language: str) -> str:
    """The ISO 639-3 macrolanguage that includes the language, such as sh for hr, or else its own plain code."""
    return MACROLANGUAGES.get(code := plain_language(language), code)


def _parts(name: str) -> list[str]:
    return name.split("_" if _LOWERCASE_CODES.fullmatch(name) else "+")


@cache
def _members(name: str) -> frozenset[str]:
    return frozenset().union(*map(_members, _GROUPS[name].split())) if name in _GROUPS else frozenset([name])


@cache
def _collections() -> frozenset[str]:
    """The codes in the IANA registry that stand for no single language."""
    return frozenset(entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in ("collection", "special"))
