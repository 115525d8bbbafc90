"""One meaning for a language code, everywhere."""

import pytest

from m2scale.evaluation.bleu import bleu_for
from m2scale.languages.codes import find_code, is_language, plain_language
from m2scale.languages.identify import wrong_language_share
from m2scale.text.sentences import sentence_cuts
from tests.support.corpora import prepare, stored_texts
from tests.support.trees import write_files

GERMAN = ["Ein Mann spielt auf der Straße Gitarre.", "Zwei Hunde spielen im Schnee.", "Das Kind schläft."]
CZECH = ["Muž v modré košili stojí.", "Dva psi si hrají ve sněhu.", "Dítě spí v posteli."]


@pytest.mark.parametrize("codes", ["de deu deu_Latn DE-at ger", "zh zho_Hans cmn zh_TW", "no nb nob_Latn", "en en-1"])
def test_spellings_of_one_language(codes):
    assert {plain_language(code) for code in codes.split()} == {codes.split()[0]}


def test_only_real_codes_are_languages():
    assert all(map(is_language, ["de", "hin_Deva", "pt-BR", "qaa", "bak"]))
    assert not any(map(is_language, ["dev", "url", "xx", "score", "de_Qwerty12x", ""]))


@pytest.mark.parametrize(
    ("language", "codes", "served_by"),
    [
        ("de", ["eng", "deu_Latn"], "deu_Latn"),
        ("zh", ["zh_TW", "zh_CN"], "zh_CN"),
        ("zh_Hant", ["zh_CN", "zh_TW"], "zh_TW"),
        ("pt-BR", ["pt-PT", "pt"], None),
    ],
)
def test_which_code_of_a_file_serves_a_language(language, codes, served_by):
    assert find_code(language, codes) == served_by


@pytest.mark.parametrize("code", ["de", "deu", "deu_Latn"])
def test_output_wholly_in_another_language_is_all_wrong(code):
    assert (wrong_language_share(CZECH, GERMAN, code), wrong_language_share(GERMAN[::-1], GERMAN, code)) == (1, 0)


@pytest.mark.parametrize(
    ("code", "text"), [("zho_Hans", "他们今天早上去了市场"), ("nb", "Jeg vet ikke hva han heter.")]
)
def test_other_codes_are_identified_too(code, text):
    assert wrong_language_share([GERMAN[0], text], [text, text], code) == 0.5


def test_three_letter_codes_are_cleaned_like_two_letter_ones(tmp_path):
    english = "A man plays the guitar in the street.\nThe children are walking to their school this morning.\n"
    write_files(tmp_path, {"a": english, "b": f"{GERMAN[0]}\nNous allons au marché demain matin avec les enfants.\n"})
    manifest, _ = prepare(tmp_path, [{"files": {"eng_Latn": "a", "deu_Latn": "b"}}], "data.clean.wrong_language=true")
    assert stored_texts(manifest, "deu_Latn:eng_Latn", "deu_Latn") == GERMAN[:1]


@pytest.mark.parametrize("code", ["de", "deu", "deu_Latn"])
def test_each_spelling_of_a_code_gets_the_languages_sentence_rules(code):
    line = "Wir kaufen Brot bzw. Kuchen ggf. Montag. Er wartet."
    assert list(sentence_cuts(line, code)) == [line.index("Er wartet")]


@pytest.mark.parametrize("code", ["th", "tha_Thai"])
def test_a_script_without_spaces_is_scored_by_characters(code):
    assert bleu_for(code).corpus_score(["วันนี้อากาศดีมาก"], [["วันนี้อากาศดีมากเลย"]]).score > 70


def test_one_language_in_two_scripts_is_named(tmp_path):
    write_files(tmp_path, {"a.tsv": "en\tzh_CN\nchairs\t椅子\n", "b.tsv": "en\tzh_TW\nthe bus\t公車\n"})
    (warning,) = prepare(tmp_path, [{"file": "a.tsv"}, {"file": "b.tsv"}])[1]["warnings"]
    assert "zh_CN and zh_TW" in warning
