"""Numbers are compared by value. A right translation stands, and a doubtful one is mended or reported."""

import json
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import fidelity
from m2scale.evaluation.kept import kept_shares
from m2scale.search.beam import Search
from m2scale.text.output import translated_lines
from m2scale.text.pipeline import Pipeline
from m2scale.text.spans import find_spans
from tests.support.engines import ScriptedEngine, translated, writing

RIGHT = [
    ("en", "zh", "The lake holds 7.2 million fish.", "湖里有720万条鱼。"),
    ("en", "ja", "It cost 125 million yen.", "1億2500万円かかった。"),
    ("en", "ko", "About 16,700 people came.", "약 1만 6,700명이 왔다."),
    ("en", "hi", "The city has 2 million people.", "शहर में 20 लाख लोग हैं।"),
    ("en", "sw", "They sold 3 million books.", "Waliuza vitabu milioni 3."),
    ("en", "es", "It is worth $2 billion.", "Vale 2000 millones de dólares."),
    ("en", "de", "It is worth £2.8bn.", "Es ist 2,8 Milliarden Pfund wert."),
    ("en", "de", "We expect 2-3 million guests.", "Wir erwarten 2 bis 3 Millionen Gäste."),
    ("en", "bn", "The school has 312 pupils.", "স্কুলে ৩১২ জন ছাত্র আছে।"),
    ("en", "my", "She buys 3 cats.", "သူ ကြောင် ၃ကောင် ၀ယ်သည်။"),
    ("en", "fa", "It weighs 2.5 kilos.", "وزن آن ۲٫۵ کیلو است."),
    ("en", "fr", "The train leaves at 7:20 pm.", "Le train part à 19 h 20."),
    ("en", "de", "We open at 9:00.", "Wir öffnen um 9 Uhr."),
    ("en", "fi", "We close at 4:40 pm.", "Suljemme klo 16.40."),
    ("en", "ja", "The race is in September.", "レースは9月です。"),
    ("en", "de", "They won 4-2.", "Sie gewannen 4:2."),
    ("en", "de", "It opened on 2023-06-09.", "Es öffnete am 9. Juni 2023."),
    ("en", "de", "It opened on 6/9/2023.", "Es öffnete am 09.06.2023."),
    ("en", "ru", "She has 25 cats.", "У неё двадцать пять кошек."),
    ("en", "fr", "It dates from the 18th century.", "Il date du XVIIIe siècle."),
    ("en", "fr", "Row 7 is full.", "Le 7e rang est plein."),
    ("en", "de", "Music of the 1970s.", "Musik der 70er."),
    ("en", "tr", "Prices fell by 8%.", "Fiyatlar %8 düştü."),
    ("en", "de", "Prices fell by 8%.", "Die Preise fielen um 8 Prozent."),
    ("en", "de", "It is -4 outside.", "Draußen sind es minus 4."),
    ("en", "de", "Call 555-867-5309.", "Ruf 555 867 53 09 an."),
    ("en", "de", "It is 12 inches long.", "Es ist 30 Zentimeter lang."),
    ("en", "fr", "It costs 12,500.75 euros.", "Il coûte 12 500,75 euros."),
    ("en", "ko", "She has 3 dogs at example.com now.", "그녀는 example.com에 개 3마리가 있다."),
]


@pytest.mark.parametrize(("first", "second", "ours", "theirs"), RIGHT)
def test_a_right_translation_stands_with_no_warning(first, second, ours, theirs):
    for source, target, line, right in ((first, second, ours, theirs), (second, first, theirs, ours)):
        found = translated(line, writing(right), source, target, split=False)
        assert (found.text, found.warnings) == (right, ())


@pytest.mark.parametrize(
    ("target", "line", "wrong"),
    [
        ("zh", "The lake holds 7.2 million fish.", "湖里有7.2万条鱼。"),
        ("de", "It cost 9 billion.", "Es kostete 9 Billionen."),
        ("de", "It cost 9 billion.", "Es kostete 9."),
        ("de", "It is 3.141 wide.", "Es ist 3141 breit."),
        ("de", "It jumps .5 meters.", "Es springt 5 Meter."),
        ("de", "Call 555-867-5309.", "Ruf 555 5309 867 an."),
        ("de", "It opened on 2023-06-09.", "Es öffnete auf 06 09 2023."),
        ("de", "He pays $7.", "Er zahlt 7."),
        ("de", "He pays $7.", "Er zahlt 7 €."),
        ("de", "It rose 30%.", "Es stieg um 30."),
        ("de", "It is -4 outside.", "Draußen sind es 4."),
        ("de", "She has 3 cats.", "Sie hat dreißig Katzen."),
        ("de", "Take 1 pill.", "Nimm eine von 7 Pillen."),
        ("de", "They play 2v2 here.", "Sie spielen hier 2."),
        ("de", "Use A4 paper.", "Nimm 4 Papier."),
        ("de", "It is 100 miles away.", "Es ist 160 Meilen entfernt."),
        ("bn", "The school has 312 pupils.", "স্কুলে ৩১৩ জন ছাত্র আছে।"),
        ("qaa", "She has 12 cats.", "kaka tinu"),
    ],
)
@pytest.mark.parametrize("stand_ins", [False, True])
def test_what_cannot_be_confirmed_is_left_and_reported(target, line, wrong, stand_ins):
    found = translated(line, writing(wrong, stand_ins), "en", target)
    assert (found.text, len(found.warnings)) == (wrong, 1)


@pytest.mark.parametrize(
    ("source", "target", "line", "copied", "right"),
    [
        ("en", "de", "She ran 2,400 meters.", "Sie lief 2,400 Meter.", "Sie lief 2.400 Meter."),
        ("en", "fr", "She ran 2,400 meters.", "Elle a couru 2,400 m.", "Elle a couru 2\u202f400 m."),
        ("en", "de", "It runs 1.000 miles.", "Es läuft 1.000 Meilen.", "Es läuft 1,000 Meilen."),
        ("de", "en", "Es wiegt 3,750 kg.", "It weighs 3,750 kg.", "It weighs 3.750 kg."),
        ("deu_Latn", "en", "Es kostet 3.750 Euro.", "It costs 3.750 euros.", "It costs 3,750 euros."),
        ("en", "es-MX", "It has 2,400 seats.", "Tiene 2,400 asientos.", "Tiene 2,400 asientos."),
    ],
)
def test_copied_separators_that_change_the_value_are_mended(source, target, line, copied, right):
    found = translated(line, {line: copied}, source, target)
    assert (found.text, found.warnings) == (right, ())


@pytest.mark.parametrize(("line", "warnings"), [("2,400", 1), ("2,400.5", 0), ("$2.50", 0), ("1.2.3 - 4.5", 0)])
def test_a_number_alone_comes_back_and_is_reported_if_the_target_misreads_it(line, warnings):
    found = translated(line, {})
    assert (found.text, len(found.warnings)) == (line, warnings)


def test_a_source_that_may_have_english_thousands_is_reported_and_not_mended():
    found = translated("Es kamen 16,700 Leute.", {"Es kamen 16,700 Leute.": "16,700 people came."}, "de", "en")
    assert (found.text, len(found.warnings)) == ("16,700 people came.", 1)


@pytest.mark.parametrize(
    "unit",
    [
        *("555-867-5309", "+44 20 7946 0958", "(555) 867-5309", "2023-06-09", "09.06.2023", "7:20", "10–12", "3/4"),
        *(".5", "-4", "$7", "€20", "20 €", "30%", "30 %", "%15", "100%%", "21°C", "2v2", "1 234,5", "٢٥"),
    ],
)
def test_a_date_a_range_a_telephone_number_or_an_amount_is_one_unit(unit):
    spans = list(find_spans(f"a {unit} b."))
    assert [(span.text, span.kind) for span in spans] == [(unit, "number")]


@pytest.mark.parametrize(
    ("number", "written"),
    [("555-867-5309",) * 2, ("$1,200.50", "$1.200,50"), ("2,400", "2.400"), (".5", "0,5"), ("3.11",) * 2, ("30%",) * 2],
)
def test_a_lost_number_is_translated_again_behind_a_stand_in(number, written):
    found = translated(f"See {number} now.", {f"See {number} now.": "Sieh 8 an.", "See \x01 now.": "Sieh \x01 an."})
    assert (found.text, found.warnings) == (f"Sieh {written} an.", ())


@pytest.mark.parametrize("number", ["1v1", "A4", "€20", "40%"])
def test_a_name_or_an_amount_is_not_taken_for_an_article_and_is_never_lost(number):
    assert (
        translated(f"A boy has {number}.", writing("Ein Junge hat einen.", True)).text
        == f"Ein Junge hat einen {number}."
    )


def test_a_translation_with_a_number_from_nowhere_is_tried_again():
    script = {"He wears 12.": "Er trägt 111 12.", "He wears \x01.": "Er trägt \x01."}
    assert translated("He wears 12.", script).text == "Er trägt 12."


def test_a_stand_in_keeps_the_ending_that_the_model_gave_it():
    script = {"Row 7 is full.": "Le rang est plein.", "Row \x01 is full.": "Le \x01e rang est plein."}
    assert translated("Row 7 is full.", script, "en", "fr").text == "Le 7e rang est plein."


def test_a_second_translation_with_the_wrong_magnitude_is_not_taken():
    script = {"有90亿人。": "There are many people.", "有\x01亿人。": "There are \x01 billion people."}
    found = translated("有90亿人。", script, "zh", "en")
    assert (found.text, len(found.warnings)) == ("There are many people.", 1)


@pytest.mark.parametrize(("score", "chosen"), [(-1.2, "Er hat 12 Eier."), (-4.0, "Er hat ein Dutzend Eier.")])
def test_a_hypothesis_with_the_number_wins_unless_it_is_much_less_likely(score, chosen):
    engine = ScriptedEngine(
        {"He has 12 eggs.": [("Er hat ein Dutzend Eier.", -1.0), ("Er hat 12 Eier.", score)]}, False
    )
    assert translated("He has 12 eggs.", engine).text == chosen


@pytest.mark.parametrize(("stand_ins", "text"), [(True, "Er trägt die Nummer 4817."), (False, "Er trägt die Nummer.")])
def test_an_exact_number_is_put_in_only_once_its_stand_in_is_lost_too(stand_ins, text):
    found = translated("He wears number 4817.", writing("Er trägt die Nummer.", stand_ins))
    assert (found.text, len(found.warnings)) == (text, 1)


@given(
    value=st.decimals(1, 10**10, places=2) | st.integers(0, 10**10).map(Decimal),
    languages=st.permutations(["en", "de", "fr", "hi", "de_CH", "ru", "ar", "es"]),
)
def test_any_value_in_any_two_locales_is_confirmed_and_another_is_not(value, languages):
    source, target = languages[:2]
    line = f"kaka {format_decimal(value, locale=source)} zuzu"
    for written, is_right in ((value, True), (value + 1, False)):
        found = translated(line, writing(f"zuzu {format_decimal(written, locale=target)} zaza"), source, target)
        assert (not found.warnings) == is_right


@pytest.mark.parametrize("data", ["1," * 5000 + "1", "3fa9" * 1000, "123456789;" * 1000, "7 " * 5000])
def test_no_list_or_key_takes_a_sentence_past_the_models_limit(data):
    engine = ScriptedEngine(max_tokens=80)
    found = translated(f"The values are {data} today.", engine)
    assert max(map(len, engine.seen)) <= 100
    assert found.text.replace(" ", "") == f"Thevaluesare{data}today.".replace(" ", "")


def test_warnings_are_listed_with_the_candidates_and_counted_on_stderr(caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, record: caplog.handler.handle(record))
    pipeline = Pipeline(ScriptedEngine({"Take 5.": "Nimm 6."}, stand_ins=False), "en", Search())
    out = b"".join(translated_lines(lambda lines: pipeline.translate(lines, ["de"]), ["Go.", "Take 5."], as_json=True))
    assert [len(json.loads(row)["de"][0]["warnings"]) for row in out.splitlines()] == [0, 1]
    assert "Check 1 of 2 lines. The first is line 2: The number '5'" in caplog.text


def test_evaluate_counts_a_number_as_kept_by_its_value():
    sources, translations = ["7.2 million fish", "8 fish"], ["720万条鱼", "9条鱼"]
    assert kept_shares(sources, translations, None, ("en", "zh")) == {"numbers": 0.5}


def test_the_fidelity_benchmark(tmp_path, capsys):
    (tmp_path / "en").write_text("A dog.\nIt has 48 legs.\nIt has 12 eggs.\nIt ran 2,400 meters.\n")
    (tmp_path / "de").write_text("Ein Hund.\nEs hat 48 Beine.\nEs hat ein Dutzend Eier.\nEs lief 2,400 Meter.\n")
    fidelity.main([f"en={tmp_path / 'en'}", f"de={tmp_path / 'de'}", "--json"])
    figures = json.loads(capsys.readouterr().out)
    expected = {"unchanged": 6 / 8, "unchanged_with_digits": 4 / 6, "worst_language": 4 / 6, "false_reports": 1 / 6}
    assert {name: figures[name] for name in (*expected, "caught")} == pytest.approx(expected | {"caught": 1}, abs=1e-4)


@pytest.mark.parametrize("digits", [29, 60, 400])
def test_a_model_that_writes_a_very_long_number_is_reported(digits):
    best = translated("She has 25 cats.", writing(f"Sie hat {'7' * digits} Katzen."))
    assert "25" in best.text or "25" in best.warnings[0]
