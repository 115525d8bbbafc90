"""gettext's plural rules: a header's own, or a language's from Babel."""

import gettext
import re
from collections import defaultdict
from typing import NamedTuple

from babel.messages.plurals import PLURALS

from m2scale.languages.codes import plain_language

MAX_FORMS = 20
_RULE = re.compile(r"nplurals\s*=\s*(\d{1,2})\s*;\s*plural\s*=([^;]+)")
_TRIED = range(1001)  # as msgfmt does
_TWO_FORMS = {(1,): "nplurals=2; plural=(n != 1);", (0, 1): "nplurals=2; plural=(n > 1);"}  # by what takes the first


class PluralRule(NamedTuple):
    header: str  # the value of Plural-Forms
    numbers: list[list[int]]  # for each form, the numbers up to 1,000 that take it


def parse_rule(header: str) -> PluralRule | None:
    """None for a template's placeholder, and for anything else that gettext could not evaluate."""
    if not (found := _RULE.search(header)) or not 1 <= int(found[1]) <= MAX_FORMS:
        return None
    numbers = defaultdict(list)
    try:
        form_of = gettext.c2py(found[2].strip())
        for number in _TRIED:
            numbers[form_of(number)].append(number)
    except (ValueError, ZeroDivisionError):
        return None
    forms = range(int(found[1]))
    return PluralRule(header, [numbers[form] for form in forms]) if set(numbers) <= set(forms) else None


def rule_for(locale: str) -> PluralRule:
    """A language that Babel does not list gets gettext's default, the rule of English."""
    names = locale, re.split("[_@]", locale)[0], plain_language(locale)
    count, expression = next((PLURALS[name] for name in names if name in PLURALS), (2, "(n != 1)"))
    rule = parse_rule(f"nplurals={count}; plural={expression};")
    assert rule is not None
    # CLDR gives the Romance languages a third form for whole millions, which gettext's own table does without.
    if sum(map(bool, rule.numbers)) == 2 and (usual := _TWO_FORMS.get(tuple(rule.numbers[0]))):
        return PluralRule(usual, rule.numbers[:1] + [own for own in rule.numbers[1:] if own])
    return rule
