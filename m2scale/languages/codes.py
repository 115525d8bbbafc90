"""Parses, compares and matches language codes, in any of their usual spellings: de, deu, de-AT or deu_Latn."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from langcodes import Language, LanguageTagError

_SHAPE = re.compile(r"([a-z]{2,3}|[A-Z]{2,3})([-_][A-Za-z0-9]{2,8}){0,3}")
# ISO 639-3 has given most of these to some language, but in a column's or a file's name they never mean it.
_ORDINARY_WORDS = re.compile("all|dev|doc|ids|idx|key|new|num|old|raw|ref|src|tag|tgt|tok|trg|tst|txt|uid|url|val")
_KNOWN_TO_LIBRARIES_AS = {"nb": "no"}
# Macrolanguages for which FLORES-200 or OPUS has another member than the one that CLDR prefers.
_USUAL_MEMBERS = {"az": "azb", "ff": "fuv", "ms": "zlm", "ps": "pbt", "qu": "quy"}


@lru_cache(maxsize=4096)
def _parse(code: str) -> Language | None:
    try:
        return Language.get(code.strip())
    except LanguageTagError:
        return None


def looks_like_code(text: str) -> bool:
    return bool(_SHAPE.fullmatch(text.strip()))


def is_language(text: str) -> bool:
    """Whether this name of a column or a file is the code of a real language, or one for private use."""
    tag = _parse(text) if looks_like_code(text) and not _ORDINARY_WORDS.fullmatch(text.strip().lower()) else None
    return tag is not None and tag.is_valid()


@lru_cache(maxsize=4096)
def plain_language(code: str) -> str:
    """The shortest code, with no region or script: de for deu_Latn, and zh for cmn. Any name will do, even en-1."""
    first = re.split("[-_]", code.strip().lower())[0]
    language = tag.prefer_macrolanguage().language if (tag := _parse(first)) else None
    return _KNOWN_TO_LIBRARIES_AS.get(language or "", language or first)


def script_of(code: str) -> str | None:
    """The script that the code names, or else the usual one for its language and region: Hant for zh_TW."""
    tag = _parse(code) or _parse(plain_language(code))
    return tag.maximize().script if tag else None


def language_name(code: str) -> str:
    """The language's English name, or the code itself if it names no known language."""
    tag = _parse(code)
    name = tag.display_name() if tag and tag.is_valid() else code
    return code if name.startswith("Unknown") else name


def find_code(language: str, codes: Iterable[str]) -> str | None:
    """The file's code that serves `language`: itself in any case, or else a narrower or another form of it.

    So en-GB and eng_Latn both serve en. Of several, one in the language's own script is taken.
    """
    wanted, serving = _spelling(language), []
    for code in codes:
        if _spelling(code) == wanted:
            return code
        if _spelling(code).startswith(f"{wanted}-") or (is_language(code) and _narrows(code, language)):
            serving.append(code)
    return min(serving, key=lambda code: script_of(code) != script_of(language), default=None)


def nearest_code(language: str, codes: Iterable[str]) -> str | None:
    """The one of a model's codes that best serves `language`, or None if the model lacks that variety.

    A wider code serves, as por_Latn does for pt-BR. Another script or region does not: zh_CN for zh_TW, pt_BR for
    pt-PT, or prs_Arab (Dari) for fa.
    """
    codes, wanted = list(codes), _parse(language) or _parse(plain_language(language))
    if exact := [code for code in codes if _spelling(code) == _spelling(language)]:
        return exact[0]
    if wanted is None:
        return None
    plain, usual = plain_language(language), wanted.maximize()
    ranked = []
    for code in codes:
        if not (tag := _parse(code)) or plain_language(code) not in (plain, _USUAL_MEMBERS.get(plain)):
            continue
        is_member, other_script = plain_language(code) != plain, script_of(code) not in (usual.script, None)
        if other_script and (wanted.script or wanted.territory or is_member):
            continue
        if tag.territory == wanted.territory or _region_serves(code, language):
            region = tag.territory != wanted.territory, tag.territory != usual.territory
            ranked.append(((other_script, is_member, *region, tag.language != wanted.language), code))
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _region_serves(code: str, language: str) -> bool:
    """For two codes of different regions: whether one has none, and the other's is a mere suffix.

    langcodes reads a few languages as a region of another, such as prs as fa-AF. These are not interchangeable.
    """
    tags = [_parse(each) for each in (code, language)]
    languages = [_parse(re.split("[-_]", each)[0]) for each in (code, language)]
    return not all(tag and tag.territory for tag in tags) and not any(tag and tag.territory for tag in languages)


def _narrows(code: str, language: str) -> bool:
    theirs, ours = _parse(code), _parse(language)
    if not (theirs and ours) or ours.variants or ours.private:
        return False
    same_script = ours.script in (None, script_of(code))
    return theirs.language == ours.language and same_script and ours.territory in (None, theirs.territory)


def _spelling(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def plain_codes(codes: Sequence[str]) -> list[str]:
    """Language names for one file's codes. A region is dropped, unless the file has one language in several."""
    distinct = {_spelling(code): code.strip() for code in reversed(codes)}
    names = []
    for code in codes:
        primary = _spelling(code).partition("-")[0]
        suffix = distinct[_spelling(code)][len(primary) :]
        is_alone = sum(other.partition("-")[0] == primary for other in distinct) == 1
        names.append(primary if is_alone and re.fullmatch(r"[-_]([A-Za-z]{2}|\d{3})", suffix) else primary + suffix)
    return list(dict.fromkeys(names))


def in_several_scripts(codes: Iterable[str]) -> list[list[str]]:
    """Groups of codes that name one language, but not one script, as zh_CN and zh_TW do."""
    by_language = defaultdict(set)
    for code in codes:
        by_language[plain_language(code)].add(code)
    return [sorted(group) for group in by_language.values() if len(set(map(script_of, group))) > 1]
