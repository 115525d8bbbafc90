"""gettext catalogues. Each message that is untranslated or fuzzy gets a translation, and is marked fuzzy."""

import codecs
import re
from collections.abc import Iterator

from m2scale.text.formats import Document
from m2scale.text.formats.catalogue import Entry, parse, string_lines
from m2scale.text.formats.locales import declared_language, gettext_locale
from m2scale.text.formats.plurals import PluralRule, parse_rule, rule_for
from m2scale.text.formats.text import decoded, rows_of
from m2scale.text.messages import Message

_CHARSET = re.compile(rb'"Content-Type:[^\n"]{0,100}?charset=(?!CHARSET)([\w-]+)', re.IGNORECASE)
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_ACCELERATOR = re.compile(r"(?<!\S)(?:([_&~])[A-Z][a-z]|[A-Z][a-z]*([_&~])[a-z]+(?![\w;]))")  # as in _Open and E&xit
_LONGEST_LABEL = 60
_VARIABLE_START = re.compile(r"[%{$]")
_FOR_PEOPLE = ("translator-credits", "translator_credits", "Your names", "Your emails")  # GNOME's and KDE's credits
_NEW_HEADER = "MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n"

Edits = dict[int, list[str]]  # the lines that replace each line


def read(content: bytes, encoding: str) -> Document:
    if codecs.lookup(encoding).name == "utf-8" and (declared := _CHARSET.search(content)):
        is_marked = content.startswith(codecs.BOM_UTF8) or declared[1].lower() in (b"ascii", b"us-ascii")
        encoding = "utf-8" if is_marked else declared[1].decode()
    rows = rows_of(decoded(content, encoding)[1])  # gettext's tools refuse a byte-order mark, so it is not kept
    lines = [line for line, _ in rows]
    entries = list(parse(lines, encoding))
    header = next((entry for entry in entries if entry.is_header), None)
    fields = header.strings.get("msgstr", "") if header else _NEW_HEADER
    language, own_rule = declared_language(_field(fields, "Language")), parse_rule(_field(fields, "Plural-Forms") or "")
    wanted = list(filter(_needs_translating, entries))
    has_plurals = any("msgid_plural" in entry.strings for entry in entries)

    def write(translations: list[str], target: str) -> bytes:
        pending, edits, locale = iter(translations), Edits(), gettext_locale(language or target)
        rule = own_rule or rule_for(locale)
        for entry in wanted:
            _translate(entry, [_with_margins(source, next(pending)) for source in entry.sources], rule, lines, edits)
        values = {} if language else {"Language": locale}
        if not own_rule and (has_plurals or _field(fields, "Plural-Forms") is not None):
            values["Plural-Forms"] = rule.header
        keeps_charset = _declares(fields, encoding) and _can_encode(edits, encoding)
        if not keeps_charset:
            values["Content-Type"] = "text/plain; charset=UTF-8"
        _update_header(header, fields, values, lines, edits)
        return _edited(rows, edits).encode(encoding if keeps_charset else "utf-8")

    accelerators = _field(fields, "X-Accelerator-Marker") or _accelerators(entries)
    messages: list[str] = [Message(source, entry.flags, accelerators) for entry in wanted for source in entry.sources]
    return Document(messages, write, (language,) if language else ())


def _needs_translating(entry: Entry) -> bool:
    is_text = entry.sources[0] not in ("", *_FOR_PEOPLE) and not any(map(_RAW_BYTE.search, entry.sources))
    return is_text and ("fuzzy" in entry.flags or not all(entry.translations.values()))


def _accelerators(entries: list[Entry]) -> str:
    """The characters that mark access keys somewhere in the catalogue. A command-line program's has none."""
    labels = (entry.sources[0] for entry in entries if len(entry.sources[0]) <= _LONGEST_LABEL)
    return "".join(sorted({found[1] or found[2] for label in labels if (found := _ACCELERATOR.search(label))}))


def _with_margins(source: str, translation: str) -> str:
    """msgfmt refuses a translation that differs from its source in a line break at either end."""
    if not source.strip() or translation.split() in ([], source.split()):
        return source
    return source[: len(source) - len(source.lstrip())] + translation.strip() + source[len(source.rstrip()) :]


def _translate(entry: Entry, texts: list[str], rule: PluralRule, lines: list[str], edits: Edits) -> None:
    strings = {"msgstr": texts[0]} if len(texts) == 1 else dict(_plural_forms(entry, texts[0], texts[1], rule))
    if "fuzzy" not in entry.flags:  # a translator may have filled some forms
        strings = {keyword: entry.strings.get(keyword) or text for keyword, text in strings.items()}
    _replace_translations(entry, [line for each in strings.items() for line in string_lines(*each)], edits)
    start = min(entry.spans.values())[0]
    comments = {number: lines[number].strip() for number in range(entry.first_line, start)}
    # The previous source, which msgmerge notes after #|, belongs to the translation that has just been replaced.
    edits.update({number: [] for number, line in comments.items() if line.startswith("#|")})
    if "fuzzy" not in entry.flags:
        if flagged := [number for number, line in comments.items() if line.startswith("#,")]:
            edits[flagged[-1]] = [f"#, fuzzy,{comments[flagged[-1]][2:]}".rstrip(",")]
        else:
            edits[start] = ["#, fuzzy", lines[start]]


def _plural_forms(entry: Entry, singular: str, plural: str, rule: PluralRule) -> Iterator[tuple[str, str]]:
    """The form for 1 gets the singular, unless it also serves numbers that the singular has no variable to show."""
    variables = [len(_VARIABLE_START.findall(source)) for source in entry.sources]
    shows_number = variables[0] >= variables[1] and len(rule.numbers) > 1
    for form, numbers in enumerate(rule.numbers):
        yield f"msgstr[{form}]", singular if numbers == [1] or (1 in numbers and shows_number) else plural


def _replace_translations(entry: Entry, new_lines: list[str], edits: Edits) -> None:
    spans = [entry.spans[keyword] for keyword in entry.translations]
    edits.update({number: [] for start, end in spans for number in range(start, end)})
    edits[spans[0][0]] = new_lines


def _field(fields: str, name: str) -> str | None:
    found = re.search(f"^{name}:(.*)", fields, re.MULTILINE | re.IGNORECASE)
    return found[1].strip() if found else None


def _declares(fields: str, encoding: str) -> bool:
    found = _CHARSET.match(f'"Content-Type:{_field(fields, "Content-Type")}'.encode(errors="replace"))
    try:
        return found is not None and codecs.lookup(found[1].decode()).name == codecs.lookup(encoding).name
    except LookupError:
        return False


def _can_encode(edits: Edits, encoding: str) -> bool:
    text = "".join(line for lines in edits.values() for line in lines)
    return text.encode(encoding, "ignore").decode(encoding) == text


def _update_header(header: Entry | None, fields: str, values: dict[str, str], lines: list[str], edits: Edits) -> None:
    if header and not values:
        return
    rows = [row for row in fields.split("\n") if row]
    names = [row.partition(":")[0].lower() for row in rows]
    for name, value in values.items():
        place = names.index(name.lower()) if name.lower() in names else len(rows)
        rows[place : place + 1] = [f"{name}: {value}"]
    new_lines = string_lines("msgstr", "".join(f"{row}\n" for row in rows))
    if header is None:
        edits[0] = ['msgid ""', *new_lines, "", *edits.get(0, lines[:1])]
        return
    _replace_translations(header, new_lines, edits)
    if "Language" in values:  # a template's header is fuzzy until it has been filled in
        edits.update({n: [] for n in range(header.first_line, header.spans["msgid"][0]) if lines[n] == "#, fuzzy"})


def _edited(rows: list[tuple[str, str]], edits: Edits) -> str:
    usual_end = rows[0][1] or "\n"
    return "".join(
        (end or usual_end).join(new) + end if (new := edits.get(number, [line])) else ""
        for number, (line, end) in enumerate(rows)
    )
