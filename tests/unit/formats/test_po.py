import gettext
import io
import shutil
import subprocess

import pytest

from m2scale.errors import UserError
from m2scale.text.formats import read_document
from m2scale.text.formats.plurals import PLURALS, rule_for
from tests.support.formats import translated

needs_gettext = pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")

HEADER = 'msgid ""\nmsgstr ""\n"Language: de\\n"\n"Content-Type: text/plain; charset=UTF-8\\n"\n\n'
TEMPLATE = r"""# A title.
#, fuzzy
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#, c-format
msgid "one cat"
msgid_plural "%d cats"
msgstr[0] ""
msgstr[1] ""

#, c-format
msgid "%d bird"
msgid_plural "%d birds"
msgstr[0] ""
msgstr[1] ""
"""


def compiled(text):
    """The catalogue as a program sees it, once gettext's own checks have passed."""
    result = subprocess.run(["msgfmt", "-c", "--use-fuzzy", "-o-", "-"], input=text.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return gettext.GNUTranslations(io.BytesIO(result.stdout))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_new_text_is_fuzzy_and_finished_entries_are_copied(end):
    finished = (
        'msgctxt  "c"\nmsgid "\\033[1mBold\\a\\x41"\nmsgstr   "\\033[1m" "Fett\\a"\n\n'
        'msgid "translator-credits"\nmsgstr ""\n\n#, fuzzy\n#~ msgid "old"\n#~ msgstr ""\n\n'
    )
    given = '#. note\n#: a.c:1\nmsgid " a\\nb\\n"\nmsgstr ""\n\n#, c-format\nmsgid "\\033[1m\\"c\\" %s\\a"\nmsgstr ""'
    expected = (
        '#. note\n#: a.c:1\n#, fuzzy\nmsgid " a\\nb\\n"\nmsgstr ""\n" A\\n"\n"B\\n"\n\n'
        '#, fuzzy, c-format\nmsgid "\\033[1m\\"c\\" %s\\a"\nmsgstr "\\033[1m\\"C\\" %s\\a"'
    )
    given, expected = ((HEADER + finished + text).replace("\n", end) for text in (given, expected))
    assert translated(given, "po") == expected


def test_a_fuzzy_entry_is_translated_again():
    given = '#, fuzzy\n#| msgid "a dog"\nmsgid "a cat"\nmsgstr ""\n"ein "\n"Hund"\n'
    assert translated(HEADER + given, "po") == HEADER + '#, fuzzy\nmsgid "a cat"\nmsgstr "A CAT"\n'


@needs_gettext
@pytest.mark.parametrize(
    ("target", "language", "forms", "shown"),
    [
        ("deu_Latn", "de", 2, {1: ("ONE CAT", "%d BIRD"), 2: ("%d CATS", "%d BIRDS")}),
        ("cs", "cs", 3, {1: ("ONE CAT", "%d BIRD"), 3: ("%d CATS", "%d BIRDS"), 5: ("%d CATS", "%d BIRDS")}),
        ("ru", "ru", 3, {21: ("%d CATS", "%d BIRD"), 5: ("%d CATS", "%d BIRDS")}),
        ("fr", "fr", 2, {0: ("%d CATS", "%d BIRD"), 2: ("%d CATS", "%d BIRDS")}),
        ("ar", "ar", 6, {0: ("%d CATS", "%d BIRDS"), 1: ("ONE CAT", "%d BIRD")}),
        ("zho_Hant", "zh_TW", 1, {1: ("%d CATS", "%d BIRDS")}),
        ("srp_Latn", "sr@latin", 3, {31: ("%d CATS", "%d BIRD")}),
        ("qaa", "qaa", 2, {1: ("ONE CAT", "%d BIRD")}),
    ],
)
def test_a_template_gets_its_language_and_plural_rule(target, language, forms, shown):
    found = translated(TEMPLATE, "pot", target=target)
    catalogue = compiled(found)
    assert found.startswith('# A title.\nmsgid ""')
    assert (catalogue.info()["language"], found.count("msgstr[")) == (language, 2 * forms)
    for number, expected in shown.items():
        assert (catalogue.ngettext("one cat", "", number), catalogue.ngettext("%d bird", "", number)) == expected


def test_every_language_has_a_rule_that_gettext_can_evaluate():
    assert all(1 in [number for form in rule_for(name).numbers for number in form] for name in PLURALS)


@needs_gettext
def test_a_header_is_added_and_a_form_that_a_translator_wrote_stays():
    catalogue = compiled(translated('msgid "a"\nmsgid_plural "as"\nmsgstr[0] "č"\nmsgstr[1] ""\n', "po", target="cs"))
    assert [catalogue.ngettext("a", "as", number) for number in (1, 2, 5)] == ["č", "AS", "AS"]


@pytest.mark.parametrize("language", ["de", "de_AT.UTF-8", "sr@latin"])
def test_a_catalogue_of_another_language_is_refused(language):
    with pytest.raises(UserError, match=f"into {language[:2]}.*fr mixed"):
        read_document(HEADER.replace("de", language).encode(), "po", "file", target="fr")


@pytest.mark.parametrize(("new", "encoding"), [("é", "ISO-8859-1"), ("č", "UTF-8")])
def test_a_declared_charset_stays_if_it_can_spell_the_translations(new, encoding):
    entries = 'msgid "a"\nmsgstr "ü"\n\n#, fuzzy\nmsgid "b"\nmsgstr "{}"\n'
    given = (HEADER.replace("UTF-8", "ISO-8859-1") + entries.format("")).encode("latin-1")
    assert translated(given, "po", [new]) == (HEADER.replace("UTF-8", encoding) + entries.format(new)).encode(encoding)


@pytest.mark.parametrize(
    ("labels", "accelerators"),
    [(["_Print", "max_size"], "_"), (["Qu&it"], "&"), (["_exit failed", "GIT_DIR", "R&D", "A&amp;B"], "")],
)
def test_messages_carry_their_flags_and_the_catalogues_accelerator(labels, accelerators):
    given = "".join(f'#, python-format, no-wrap\nmsgid "{label}"\nmsgstr ""\n' for label in labels)
    first, *_ = read_document(given.encode(), "po", "file").lines
    assert (first, first.flags, first.accelerators) == (labels[0], {"python-format", "no-wrap"}, accelerators)
