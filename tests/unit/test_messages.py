"""Programs' messages keep their grammar, and lines keep their layout."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from m2scale.search.beam import Search
from m2scale.text.basic_spans import find_basic_spans
from m2scale.text.glossary import Glossary
from m2scale.text.items import items_of
from m2scale.text.messages import Message
from m2scale.text.pipeline import Pipeline
from m2scale.text.translation import best_joined
from tests.support.engines import ScriptedEngine, translated

KEPT = [
    *("%.*s", "%*s", "%hu", "%m", "%'d", "%hd", "%Lf", "%n", "%d%%", "%<PRIu64>", "%2$,d", "%-10.3lld", "%d/%d", "\\n"),
    *("{ $total }", "{ -brand }", "{ NUMBER($n) }", "{0:N2}", "{n, number, integer}", "$t(menu.file)", "$USER$"),
    *("--force", "-i, --ignore-case", "#mondays", ":-)", "example.cz/cats", "%PRODUCTNAME"),
]


@pytest.mark.parametrize("kept", KEPT)
@pytest.mark.parametrize("written", ["Sieh \x01 an.", "Sieh an."])
def test_a_placeholder_stands_once_as_it_was(kept, written):
    assert translated(f"See {kept} now.", {"See \x01 now.": written}).text == f"Sieh {kept} an."


def test_a_numbered_dollar_argument_is_kept_like_an_amount():
    assert translated("Open $1 now.", {"Open $1 now.": "Öffne 1.", "Open \x01 now.": "Öffne \x01."}).text == "Öffne $1."


def test_i18nexts_numbered_tags_are_tags():
    assert translated("<0>A cat</0>.", {"A cat.": "Eine Katze."}).text == "<0>Eine Katze</0>."


def test_a_model_with_no_stand_ins_copies_a_placeholder_or_else_never_sees_it():
    copying = ScriptedEngine({"Ask {name} now.": "{name} jetzt fragen."}, stand_ins=False)
    mangling = ScriptedEngine({"Ask {name} now.": "Frag Name jetzt.", "Ask now.": "Frag jetzt."}, stand_ins=False)
    found = [translated("Ask {name} now.", engine).text for engine in (copying, mangling)]
    assert found == ["{name} jetzt fragen.", "Frag {name} jetzt."]


def test_an_ending_of_a_script_with_no_case_stays_on_its_placeholder():
    assert translated("Ask {name}.", {"Ask \x01.": "\x01에게 물어봐."}, "en", "ko").text == "{name}에게 물어봐."


SWAP = {"\x01 in \x02 failed": "In \x02 scheiterte \x01"}


@pytest.mark.parametrize(
    ("text", "flag", "right", "warnings"),
    [
        ("%d in %s failed", "c-format", "In %2$s scheiterte %1$d", 0),
        ("%.*s in %s failed", "c-format", "In %3$s scheiterte %2$.*1$s", 0),
        ("%s in %s failed\n%d%% done", "c-format", "In %2$s scheiterte %1$s\n%3$d%% done", 0),
        ("%1$d in %2$s failed", "c-format", "In %2$s scheiterte %1$d", 0),
        ("{} in {:>4} failed", "python-brace-format", "In {1:>4} scheiterte {0}", 0),
        ("%(a)d in %(b)s failed", "python-format", "In %(b)s scheiterte %(a)d", 0),
        ("%1 in %2 failed", "qt-format", "In %2 scheiterte %1", 0),
        ("%d in %s failed", "python-format", "In %d scheiterte %s", 1),
        ("%d in %s failed", "", "In %d scheiterte %s", 1),
        ("{} in {} failed", "", "In {} scheiterte {}", 1),
    ],
)
def test_arguments_keep_their_order_or_are_numbered(text, flag, right, warnings):
    found = translated(Message(text, [flag]), SWAP)
    assert (found.text, len(found.warnings)) == (right, warnings)


def test_the_encoded_bytes_of_urls_are_no_arguments():
    found = translated("http://a.org/x%2F1 in http://b.org/%20d failed", SWAP)
    assert (found.text, found.warnings) == ("In http://b.org/%20d scheiterte http://a.org/x%2F1", ())


def test_a_placeholder_that_the_model_doubles_stands_once():
    assert translated("Open %s now.", {"Open \x01 now.": "Öffne \x01 %s jetzt."}).text == "Öffne %s jetzt."


def test_the_translations_of_whole_lines_are_joined_with_a_space():
    assert best_joined([[translated(line, {})] for line in ("A cat.", "A dog.")], 1)[0].text == "A cat. A dog."


def test_a_hypothesis_in_the_arguments_order_is_preferred():
    beam = [("In \x02 scheiterte \x01", -1.0), ("\x01 in \x02 scheiterte", -1.1)]
    found = translated("%d in %s failed", {"\x01 in \x02 failed": beam})
    assert (found.text, found.warnings) == ("%d in %s scheiterte", ())


@pytest.mark.parametrize(
    ("text", "flag", "script", "right"),
    [
        ("%d percent", "c-format", {"\x01 percent": "\x01 % davon"}, "%d %% davon"),
        ("Rate % d", "c-format", {"Rate \x01": "\x01 Rate"}, "% d Rate"),
        ("Set {0}", "csharp-format", {"Set \x01": "Menge {\x01}"}, "Menge {{{0}}}"),
        ("Don''t ask {0}", "java-format", {"Don't ask \x01": "N'appelle pas \x01"}, "N''appelle pas {0}"),
    ],
)
def test_a_flag_names_the_grammar_and_what_a_model_writes_stays_text(text, flag, script, right):
    assert translated(Message(text, [flag]), script).text == right


WORDS = {
    "one cat": "eine Katze",
    "\x01 cats": "\x01 Katzen",
    "She has \x01.": "Sie hat \x01.",
    "He": "Er",
    "They": "Sie",
}


@pytest.mark.parametrize(
    "template",
    [
        "{has} {{n, plural, offset:1 =1 {{{one}}} other {{# {many}}}}}.",
        "{{g, select, male {{{he}}} other {{{{n, plural, one {{{one}}} other {{# {many}}}}}}}}}",
        "{{ $n ->\n    [one] {one}\n   *[other] {{ $n }} {many}\n}}",
    ],
)
def test_a_selection_keeps_its_syntax_and_each_branch_is_translated(template):
    english = template.format(has="She has", one="one cat", many="cats", he="He")
    found = translated(Message(english), WORDS)
    assert (found.text, found.warnings) == (
        template.format(has="Sie hat", one="eine Katze", many="Katzen", he="Er"),
        (),
    )


def test_an_apostrophe_in_a_branch_does_not_quote_its_argument():
    found = translated("{g, select, other {of {name}}}", {"of \x01": "d'\x01"}, "en", "fr")
    assert found.text == "{g, select, other {d''{name}}}"


@pytest.mark.parametrize(
    ("line", "target", "warning"),
    [
        ("{n, plural, one {a} other {b}}", "cs", "no branch for few"),
        ("{n, plural, one a other {b}}", "de", "not a valid plural"),
        ("{n, select, other {" * 20 + "a" + "}}" * 20, "de", "8 levels"),
    ],
)
def test_a_selection_that_needs_a_person_is_reported(line, target, warning):
    found = translated(line, {}, "en", target)
    assert (found.text, warning in found.warnings[0]) == (line, True)


@pytest.mark.parametrize(
    ("label", "plain", "written", "right"),
    [
        ("_Save file", "Save file", "Datei speichern", "Datei _speichern"),
        ("Print Pre_view", "Print Preview", "Druckvorschau", "Druck_vorschau"),
        ("&Quit", "Quit", "Beenden", "&Beenden"),
        ("C&lose...", "Close...", "閉じる...", "閉じる(&L)..."),
        ("_Send %s", "Send \x01", "\x01 mailen", "%s _mailen"),
        ("Ask AT&T", "Ask AT&T", "Frag AT&T", "Frag AT&T"),
        ("Set max_size", "Set \x01", "Setze \x01", "Setze max_size"),
        ("Cut & paste", "Cut & paste", "Schneiden & kleben", "Schneiden & kleben"),
    ],
)
def test_a_label_is_translated_plain_and_gets_one_access_key(label, plain, written, right):
    assert translated(Message(label, accelerators="_&"), {plain: written}).text == right


@pytest.mark.parametrize("label", [". _Open", "Done. _Open it", "_Stop. Open it"])
def test_an_access_key_stays_in_its_sentence(label):
    assert translated(Message(label, accelerators="_"), {}).text == label


@pytest.mark.parametrize("start", ["3. ", "- ", "* ", "• ", "    ", "\t", "  b) ", "(4) ", "> - [x] ", "2.1. "])
def test_a_list_marker_or_an_indent_stays_at_the_start(start):
    assert translated(f"{start}Two cats sleep.", {"Two cats sleep.": "Es schlafen zwei Katzen."}).text == (
        f"{start}Es schlafen zwei Katzen."
    )


@pytest.mark.parametrize(
    ("line", "language"), [("3. Mai ist frei.", "de"), ("2. patro je prázdné.", "cs"), ("-5 is cold.", "en")]
)
def test_a_date_an_ordinal_or_a_sign_is_no_list_marker(line, language):
    translated(line, engine := ScriptedEngine(), language, "fr")
    assert engine.seen == [line]


def test_a_message_keeps_its_breaks_margins_and_control_characters():
    script = {"Cats": "Katzen", "A \x01cat\x02 sleeps.": "Eine \x01Katze\x02 schläft."}
    found = translated(Message("\n Cats\t\tA \x1b[1mcat\x1b[0m sleeps. \r\n"), script)
    assert found.text == "\n Katzen\t\tEine \x1b[1mKatze\x1b[0m schläft. \r\n"


PIECES = [
    *KEPT,
    "cat",
    "A dog.",
    "it's",
    "12",
    "1,500",
    "(%s)",
    "'%s'",
    "%s:",
    "%ss",
    "x%d",
    "<b>red</b>",
    "a\nb",
    "c\n\n- d",
]
SELECTION = "{n, plural, one {# cat} other {# cats of {name}}}"


@settings(max_examples=150)
@given(
    pieces=st.lists(st.sampled_from([*PIECES, SELECTION]), min_size=1, max_size=7),
    flags=st.sampled_from([[], ["c-format"]]),
    stand_ins=st.booleans(),
)
def test_an_engine_that_copies_changes_no_message(pieces, flags, stand_ins):
    text = " ".join(piece for piece in pieces if not (flags and piece == "%PRODUCTNAME"))
    assert translated(Message(text, flags), ScriptedEngine(stand_ins=stand_ins), "en", "ja").text == text


@pytest.mark.parametrize("line", ["<span>" + "A cat. " * 49 + "A cat.</span>", Message("- A cat.\n" * 50)])
def test_a_long_line_is_cut_into_parts_even_inside_a_tag_and_they_join_again(line):
    pipeline = Pipeline(ScriptedEngine({"A cat.": "Eine Katze."}), "en", Search())
    parts = pipeline.parts(line)
    (joined,) = best_joined([pipeline.translate([part], ["de"])["de"][0] for part in parts], 1)
    assert (len(parts), joined.text) == (50, line.replace("A cat.", "Eine Katze."))


def test_a_run_of_emoji_is_one_item():
    assert [item.text for item in items_of("🙂" * 20_000)] == ["🙂" * 20_000]


def test_a_term_that_brings_its_article_does_not_double_the_models():
    script = {"Dans l'eau.": "In the water.", "Dans \x01.": "In the \x01."}
    assert (
        translated("Dans l'eau.", script, "fr", "en", glossary=Glossary({"l'eau": "the pool"})).text == "In the pool."
    )


def test_terms_laid_over_a_glossary_win_and_leave_it_as_it_was():
    base = Glossary({"cat": "Katze", "dog": "Hund"})
    found = [[term for _, _, term in own.find("cat dog")] for own in (base.overlaid({"Cat": "Kater"}), base)]
    assert found == [["Kater", "Hund"], ["Katze", "Hund"]]


def test_the_spans_that_training_hides_never_change():
    text = "Call 555-123 on 2024-01-15 for $5, 10% or 1v1: %hd %s { $n } {n} #tag :) a.de/b a.com --all 🙂"
    spans = ["555", "123", "2024", "01", "15", "5", "10", "1", "%s", "$n", "{n}", "a.com", "🙂"]
    assert [span.text for span in find_basic_spans(text)] == spans


def test_a_sentence_that_comes_out_blank_is_reported():
    assert translated("Two cats sleep.", {"Two cats sleep.": ""}).warnings == (
        "The model wrote nothing for a sentence.",
    )
