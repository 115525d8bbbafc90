"""Text as it really comes: what must survive, markup, sentences, case and typos."""

import io
import re
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from sentencepiece import SentencePieceTrainer

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.vocabulary import Vocabulary
from m2scale.evaluation.noise import NOISES
from m2scale.text.casing import case_of
from m2scale.text.items import clean, items_of
from m2scale.text.pipeline import Translation, best_joined
from m2scale.text.sentences import join_translations, sentence_cuts
from m2scale.text.source import sentences_of
from m2scale.text.spans import find_spans
from tests.support.engines import translated, writing

OLD_MODEL = Path(__file__).parents[1] / "packaging/format-1-kinds/run/model"
TEXTS = generate(60, seed=6)
WORDS = sorted({word for line in TEXTS["qaa"] for word in line.split()})
NUMBERS = ["4721", "3.5", "12:30", "A4"]
SPANS = [
    *("{name}", "{{count}}", "%s", "%1$d", "${x}", "%(user)s", "`rm -r`", "max_size", "https://example.org/a?b=1&c=2"),
    *("www.example.com", "ada@example.org", "notes.txt", *NUMBERS, "🙂", "👩🏽‍🔬", "🇨🇿"),
]


@pytest.fixture(scope="module", params=["new", "format 1"])
def translator(request, model):
    return Translator.load(model if request.param == "new" else OLD_MODEL)


@settings(max_examples=60)
@given(
    parts=st.lists(st.sampled_from(WORDS) | st.sampled_from(SPANS), min_size=1, max_size=14),
    ending=st.sampled_from(["", ".", "?"]),
    way=st.sampled_from([("en", None, 1), ("qab", None, 3), ("qab", "en", 1)]),
)
def test_no_span_is_lost_doubled_or_glued_to_a_word_and_no_number_goes_unreported(translator, parts, ending, way):
    line = " ".join(parts) + ending
    (((found, *_),),) = translator.candidates([line], "qaa", way[:1], via=way[1], beam=way[2]).values()
    for span, count in Counter(part for part in parts if part in SPANS).items():
        if span in NUMBERS:
            assert found.text.count(span) + sum(span in warning for warning in found.warnings) >= count
        else:
            assert found.text.count(span) == count
            assert len(re.findall(rf"(?<![^\W_]){re.escape(span)}(?![^\W_])", found.text)) == count


def unlimited(model):
    """The generated sentences are so short that a few more tokens would have a line cut in two."""
    translator = Translator.load(model)
    translator.router.model.max_tokens = 100
    return translator


def marked_up():
    text = st.lists(st.sampled_from([*WORDS, "{name}", "4721", "<br/>", "kaka."]), min_size=1, max_size=4).map(" ".join)
    tags = st.sampled_from([("<b>", "</b>"), ('<a href="x?a=1">', "</a>"), ("<code>", "</code>"), ("", "")])

    def wrapped(inner):
        return st.tuples(tags, st.lists(inner, min_size=1, max_size=3)).map(lambda t: " ".join(t[1]).join(t[0]))

    return st.recursive(text, wrapped, max_leaves=6)


@settings(max_examples=60)
@given(line=marked_up(), via=st.sampled_from([None, "en"]))
def test_every_tag_is_kept_and_well_nested(translator, line, via):
    (found,) = translator.translate([line], "qaa", "qab", via=via, beam=1)
    assert Counter(re.findall("<.*?>", found)) == Counter(re.findall("<.*?>", line))
    etree.XML(f"<p>{found}</p>")


def test_a_tag_holds_the_translation_of_its_word(fluent_model):
    texts = generate(500, seed=7)
    rows = [row for row, line in enumerate(texts["en"]) if line.split().count("fox") == 1]
    (fox,) = set.intersection(*(set(texts["qab"][row].split()) for row in rows))
    lines = [texts["en"][row].replace("fox", "<b>fox</b>") for row in rows]
    found = Translator.load(fluent_model).translate(lines, "en", "qab")
    assert sum(f"<b>{fox}</b>" in line for line in found) >= 0.75 * len(rows)


@pytest.mark.parametrize("line", ["https://example.org", "4721", "{name}", "🙂 🙂", "---", "12:30 - 14:00", "<br/>"])
def test_a_line_with_nothing_to_translate_comes_back(translator, line):
    assert translator.translate([line], "qaa", "en") == [line]


@pytest.mark.parametrize("text", ["100% sure", "a 5%ige Lösung", "and/or", "z.B. hier", "it's"])
def test_ordinary_words_are_no_spans(text):
    assert [span for span in find_spans(text) if span.kind != "number"] == []


def test_invisible_characters_go_and_joiners_that_a_script_needs_stay():
    assert clean("Hun\xadde\u200b lau\u2060fen\u200e") == "Hunde laufen"
    assert [clean(text) for text in ("می\u200cخواهم", "👩\u200d🔬")] == ["می\u200cخواهم", "👩\u200d🔬"]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Sie wohnt im 2. Stock.", "Er kommt am 17. Mai."]),
        ("fr", ["Voici M. Durand.", "Il attend."]),
        ("en", ["J. R. Smith left.", "He was 17.", "Nobody knew."]),
        ("ja", ["「もう帰る。」と彼は言った。", "「はい。」", "ところで雨だ。"]),
        ("ko", ['"집에 간다."라고 그가 말했다.', "“왜?” 하고 물었다.", "고양이가 왔다."]),
        ("my", ["သူ၏ ခွေးသည် ကြီးသည်။", "သူ လာသည်။"]),
        ("zho_Hans", ["他来了。", "她走了。"]),
    ],
)
def test_a_line_is_cut_only_between_sentences(language, sentences):
    line = join_translations(sentences)
    assert list(sentence_cuts(line, language)) == [line.index(each) for each in sentences[1:]]


def test_a_very_long_line_is_cut_at_every_sentence_and_at_no_quoted_stop():
    sentence = 'He said "Stop. Now." and left. '
    assert list(sentence_cuts(sentence * 500, "en")) == [len(sentence) * n for n in range(1, 500)]


def test_chinese_sentences_join_with_no_space():
    assert join_translations(["他说：“好。”", "她走了。"]) == "他说：“好。”她走了。"


def test_joining_a_lines_sentences_takes_linear_time():
    start = time.process_time()
    (joined,) = best_joined([[Translation("a", -1.0)]] * 50_000, 1)
    assert (joined.score, time.process_time() - start < 3) == (-50_000, True)


def test_no_split_gives_the_model_the_whole_line(model, monkeypatch):
    translator, seen = unlimited(model), []
    search = translator.router.model.search
    monkeypatch.setattr(
        translator.router.model, "search", lambda rows, *rest: seen.append(len(rows)) or search(rows, *rest)
    )
    for split in (True, False):
        translator.translate(["The dog! The fox."], "en", "qaa", split=split, respell=False)
    assert seen == [2, 1]


@pytest.mark.parametrize("noise", ["capitals", "title_case"])
def test_case_costs_nothing(translator, noise):
    usual, cased = (
        translator.translate(lines, "qaa", "en") for lines in (TEXTS["qaa"], NOISES[noise](TEXTS["qaa"], "qaa"))
    )
    assert cased == (list(map(str.upper, usual)) if noise == "capitals" else usual)


@pytest.mark.parametrize(
    ("typed", "language", "read"),
    [
        ("da sieht sie den hund", "de", "da sieht sie den Hund"),
        ("da sieht sie den hund", "de-CH", "da sieht sie den Hund"),
        ("da sieht sie den hund", "nl", "da sieht sie den hund"),
        ("Da sieht sie den hund", "de", "Da sieht sie den hund"),
    ],
)
def test_german_typed_with_no_capital_gets_those_of_its_nouns(typed, language, read):
    lines, model = ["Sie sieht den Hund", "Sie ist da", "da sieht sie den Hund"] * 20, io.BytesIO()
    options = {"vocab_size": 100, "hard_vocab_limit": False, "model_type": "bpe", "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    (sentence,) = sentences_of(items_of(typed, None), language, Vocabulary(model.getvalue()), 100, split=True)
    assert sentence.shown(False).text == read


@pytest.mark.parametrize(
    ("text", "case"),
    [
        ("Choose Insert - Field - Page Number.", None),
        ("Open File > Recent > Clear List", None),
        ("Two Dogs Run - One Black", "title"),
    ],
)
def test_a_path_through_menus_is_not_a_title(text, case):
    assert case_of(text, "en") == case


@pytest.mark.parametrize(("language", "line"), [("zh", "她在NASA上班。"), ("hi", "वह UN में है।"), ("ar", "هذا ملف PDF")])
def test_an_acronym_in_a_script_with_no_case_makes_no_sentence_in_capitals(language, line):
    assert translated(line, {line: "She is there."}, language, "en").text == "She is there."


@pytest.mark.parametrize(
    ("language", "written", "capitals"),
    [
        ("tr", "bir kız", "BİR KIZ"),
        ("de", "ein Kind", "EIN KIND"),
        ("el", "ένα παιδί", "ΕΝΑ ΠΑΙΔΙ"),
        ("ka", "გოგო", "გოგო"),
    ],
)
def test_capitals_are_those_of_the_language(language, written, capitals):
    assert translated("A GIRL", writing(written), "en", language).text == capitals


def test_turkish_capitals_are_read_with_their_dots():
    lines, model = ["Sarı bir ışık", "bir sarı ışık"] * 20, io.BytesIO()
    options = {"vocab_size": 100, "hard_vocab_limit": False, "model_type": "bpe", "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    (sentence,) = sentences_of(items_of("SARI BİR IŞIK"), "tr", Vocabulary(model.getvalue()), 100, split=True)
    assert sentence.shown(False).text == "Sarı bir ışık"


def test_typos_are_read_as_the_words_that_were_meant(fluent_model):
    translator, typed = unlimited(fluent_model), NOISES["typos"](TEXTS["en"], "en")
    usual = translator.translate(TEXTS["en"], "en", "qaa")
    guessed, literal = (
        sum(map(str.__ne__, usual, translator.translate(typed, "en", "qaa", respell=respell)))
        for respell in (True, False)
    )
    assert guessed < literal / 2


def test_a_word_list_changes_nothing_that_sentencepiece_does(model):
    listed = ModelFolder(model).vocabulary("en")
    bare = Vocabulary(listed.model[: listed.model.rindex(b"\xc2\x0c")])
    assert (bare.word_ranks, listed.word_ranks.keys()) == (
        {},
        {word for line in generate(400, 2)["en"] for word in line.split()},
    )
    assert bare.piece_ids(TEXTS["en"]) == listed.piece_ids(TEXTS["en"])


def test_a_cut_sentence_is_reported_with_its_line_and_never_quoted_in_the_log(model, caplog):
    short, long = Translator.load(model).candidates(["cat", "secret " * 60], "en", ["qaa"])["qaa"]
    assert not any("in pieces" in warning for warning in short[0].warnings)
    assert any("in pieces" in warning for warning in long[0].warnings)
    assert "in pieces" in caplog.text
    assert "secret" not in caplog.text
