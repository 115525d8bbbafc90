import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.cli.streams import read_glossary
from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.text.glossary import Glossary
from m2scale.text.items import items_of
from tests.unit.test_decoding import LINES


def terms_in(text, glossary):
    return [term for _, _, term in glossary.find(text)]


def test_terms_match_whole_words_in_any_case_and_the_longest_wins():
    glossary = Glossary({"Hund": "dog", "roter Hund": "setter", "市场": "market", "C++": "C++"})
    assert terms_in("Ein ROTER  Hund, Hunde, hund.", glossary) == ["setter", "dog"]
    assert terms_in("Schäferhund", glossary) == []
    assert terms_in("他们去了市场。C++!", glossary) == ["market", "C++"]


@pytest.mark.parametrize(
    "text", ["près de l’étang", "L'ÉTANG", "l'e\u0301tang", "le porte‑clés", "un cœur", "Nr.\xa05"]
)
def test_a_term_matches_whatever_the_typography(text):
    glossary = Glossary(dict.fromkeys(["l'étang", "porte-clés", "coeur", "Nr. 5"], "found"))
    assert [item.wanted for item in items_of(text, glossary) if item.role == "term"] == ["found"]


def test_a_term_is_not_cut_where_a_sentence_might_end(model):
    line = "kaka Yahoo! Mail tinu"
    assert "Postfach" in Translator.load(model).translate([line], "qaa", "en", glossary={"Yahoo! Mail": "Postfach"})[0]


def test_a_term_is_a_whole_word_in_the_place_of_the_word_that_it_translates(fluent_model):
    texts, translator = generate(400, seed=4), Translator.load(fluent_model)
    rows = [row for row, line in enumerate(texts["en"]) if line.split().count("dog") == 1]
    found = translator.translate([texts["en"][row] for row in rows], "en", "qab", glossary={"dog": "Wauwau"})
    (dog,) = set.intersection(*(set(texts["qab"][row].split()) for row in rows))
    assert all(line.split().count("Wauwau") == 1 for line in found)
    assert sum(dog not in line.split() for line in found) >= 0.9 * len(rows)


@settings(max_examples=12)
@given(
    terms=st.lists(st.text("abcXY ü-🦉", min_size=1, max_size=12).filter(str.strip), min_size=2, max_size=2),
    beam=st.sampled_from([1, 3]),
    via=st.sampled_from([None, "en"]),
)
def test_every_term_appears_as_given_and_other_lines_stay_as_they_were(model, terms, beam, via):
    words, translator = LINES[0].split()[1:3], Translator.load(model)
    other = next(line for line in LINES if not any(word.lower() in line.lower() for word in words))
    glossary = dict(zip(words, terms, strict=True))
    found = translator.candidates([LINES[0], other], "qaa", ["qab"], n_best=beam, beam=beam, via=via, glossary=glossary)
    assert all(normalize(term) in option.text for term in terms for option in found["qab"][0])
    assert found["qab"][1][0].text == translator.translate([other], "qaa", "qab", beam=beam, via=via)[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [("\ufeff{word}\tAcme GmbH\r\n\r\n", "Acme GmbH"), ("a,b\n", "line 1: write"), ("a\tb\nA\tc\n", "line 2")],
)
def test_a_glossary_file(cli, model, tmp_path, content, expected):
    (tmp_path / "terms.tsv").write_text(content.format(word=LINES[0].split()[1]))
    (tmp_path / "in").write_text(LINES[0])
    _, out, err = cli(
        "translate", model, "--from=qaa", "--to=en", "-i", tmp_path / "in", "--glossary", tmp_path / "terms.tsv"
    )
    assert expected in out + err


@pytest.mark.parametrize(
    "text",
    [
        'Hund\tchien\n\nZoll\t1" large\n',
        '\ufeff"Hund"\t"chien"\r\n""\t""\r\n"Zoll"\t"1"" large"\r\n',
        'Hund\tchien\tnot "cabot"\nZoll\t1" large\t\t\n',
    ],
    ids=["typed", "from a spreadsheet", "with remarks"],
)
def test_a_glossary_file_gives_its_terms(tmp_path, text):
    (file := tmp_path / "terms.tsv").write_bytes(text.encode())
    assert read_glossary(str(file), "utf-8") == {"hund": "chien", "zoll": '1" large'}


@pytest.mark.parametrize("line", ["Katze,chat", "hund\ttoutou", '"Heavy" Metal\tmétal'])
def test_an_unclear_glossary_line_is_named(tmp_path, line):
    (file := tmp_path / "terms.tsv").write_bytes(f"Hund\tchien\n{line}\n".encode())
    with pytest.raises(UserError, match="line 2"):
        read_glossary(str(file), "utf-8")


def test_a_glossary_is_built_once_and_again_when_it_changes(model):
    translator, glossary = Translator.load(model), {LINES[0].split()[1]: "Acme"}
    translator.translate(LINES[:1], "qaa", "en", glossary=glossary)
    built = translator.router._glossary
    translator.translate(LINES[:1], "qaa", "en", glossary=glossary)
    assert translator.router._glossary is built
    glossary[LINES[0].split()[1]] = "Zenith"
    assert "Zenith" in translator.translate(LINES[:1], "qaa", "en", glossary=glossary)[0]


@pytest.mark.parametrize("text", ["es\ten\nperro\tdog\n", "EN\tES\tnote\ndog\tperro\n", "\nen\tes\ndog\tperro\n"])
def test_a_header_of_language_codes_orders_the_columns_and_is_no_term(tmp_path, text):
    (tmp_path / "terms.tsv").write_text(text)
    assert read_glossary(str(tmp_path / "terms.tsv"), "utf-8", ("es", "en")) == {"perro": "dog"}
