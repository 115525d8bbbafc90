"""A model's language codes as file formats spell them."""

import re

from langcodes import Language, LanguageTagError, standardize_tag

from m2scale.languages.codes import is_language, plain_language, script_of

_RIGHT_TO_LEFT = {"Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Syrc", "Thaa"}
_GETTEXT_MODIFIERS = {"Latn": "latin", "Cyrl": "cyrillic", "Deva": "devanagari"}
_CHINESE_REGIONS = {"Hans": "CN", "Hant": "TW"}


def bcp47(code: str) -> str:
    """The tag that XML and HTML take: de for deu_Latn, and pt-BR for pt_BR."""
    try:
        return standardize_tag(code, macro=True)
    except LanguageTagError:
        return "-".join(re.findall("[A-Za-z0-9]{1,8}", code))


def gettext_locale(code: str) -> str:
    """The name that a PO header takes: pt_BR, zh_TW for zho_Hant, and sr@latin for srp_Latn."""
    if not is_language(code):
        return bcp47(code)
    tag = Language.get(bcp47(code))
    region = tag.territory or (_CHINESE_REGIONS.get(tag.script or "") if tag.language == "zh" else None)
    modifier = _GETTEXT_MODIFIERS.get(tag.script or "") if tag.script != script_of(tag.language or "") else None
    return f"{tag.language}{f'_{region}' if region else ''}{f'@{modifier}' if modifier else ''}"


def declared_language(value: str | None) -> str | None:
    """The code in a file's language field, or None if the field is empty or a template's placeholder."""
    code, _, modifier = (value or "").strip().partition("@")
    code = code.partition(".")[0]
    scripts = [script for script, own in _GETTEXT_MODIFIERS.items() if own == modifier]
    language, *rest = re.split("[-_]", code)
    code = "-".join([language, *scripts, *rest]) if scripts else code
    return code if is_language(code) else None


def is_same_language(declared: str, code: str) -> bool:
    """Regions may differ. Scripts are compared only if the model's code has one, or a region that implies one."""
    same_script = not re.search("[-_]", code) or script_of(declared) == script_of(code)
    return plain_language(declared) == plain_language(code) and same_script


def is_right_to_left(code: str) -> bool:
    return script_of(code) in _RIGHT_TO_LEFT
