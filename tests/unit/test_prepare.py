import gzip
import json
import random
import re
import unicodedata
from pathlib import Path

import pytest
import sentencepiece

from data_tools.prepare import cleaning, parts
from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.store import run_in_threads
from m2scale.data.prepared import read_table
from m2scale.data.vocabulary import SPECIAL_TOKENS
from m2scale.errors import UserError
from tests.support.corpora import SHARED, needs_shared, prepare, stored_pairs, stored_texts
from tests.support.runs import make_config

ROOT = Path(__file__).parents[2]
GOOD = [("The river is wide today.", "Der Fluss ist heute breit."), ("No.", "Auf keinen Fall.")]


def table(folder, name, rows, languages=("en", "de")):
    (folder / name).write_text("".join("\t".join(row) + "\n" for row in rows))
    return {"file": name, "languages": list(languages)}


def test_each_rule_is_counted_and_its_rows_are_listed(tmp_path):
    bad = {
        "empty": ("Nothing.", " "),
        "too_long": ("word " * 300, "Wort " * 300),
        "ratio": ("Yes.", "Das ist ein sehr viel längerer Satz, der nicht dazu gehört."),
        "duplicate": ("The  river is wide today. ", GOOD[0][1]),
        "overlap": ("This one is held out.", "Anders übersetzt."),
        "copy": ("Berlin", "Berlin"),
        "wrong_language": (
            "We are going to the market tomorrow morning.",
            "Nous allons au marché demain matin avec les enfants.",
        ),
    }
    corpus = table(tmp_path, "a.tsv", [*GOOD, *bad.values()])
    held_out = f"data.test=[{table(tmp_path, 'test.tsv', [('This one is held out.', 'Dieser bleibt draußen.')])}]"
    manifest, report = prepare(tmp_path, [corpus], held_out, "data.clean={copies: true, wrong_language: true}")
    assert (report["corpora"][0]["kept"], report["corpora"][0]["dropped"]) == (2, dict.fromkeys(bad, 1))
    assert stored_texts(manifest, "de:en", "en") == [en for en, _ in GOOD]
    dropped = map(json.loads, Path(report["dropped_file"]).read_text().splitlines())
    assert [(row["line"], row["reason"]) for row in dropped] == list(enumerate(bad, start=3))
    assert prepare(tmp_path, [corpus], held_out)[1]["corpora"][0]["kept"] == 4


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("zh", "委员会将于周五讨论新预算。"),
        ("th", "คณะกรรมการจะหารือเรื่องงบประมาณใหม่ในวันศุกร์"),
        ("ja", "委員会は金曜日に新予算を議論する。"),
    ],
)
def test_scripts_without_spaces_pass_the_defaults_unchanged(tmp_path, language, text):
    text += "（１）ﬁ²ทำ"  # NFKC would rewrite each of these
    rows = [("The committee is going to discuss the new budget at its meeting on Friday afternoon (1).", text)]
    manifest, _ = prepare(tmp_path, [table(tmp_path, "a.tsv", rows, ("en", language))])
    assert stored_texts(manifest, f"en:{language}", language) == [text]


def test_duplicates_are_found_across_parts_corpora_and_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 20)
    monkeypatch.setattr(cleaning, "_ROWS_PER_PASS", 50)
    rows = [(f"one {n % 70}", f"eins {n % 70}") for n in range(100)]
    swapped = table(tmp_path, "b.tsv", [("eins 3", "one 3"), ("one 3", "eins 3")], ("de", "en"))
    _, report = prepare(tmp_path, [table(tmp_path, "a.tsv", rows), swapped])
    assert [(c["kept"], c["dropped"]) for c in report["corpora"]] == [(70, {"duplicate": 30}), (1, {"duplicate": 1})]


def test_a_multi_way_corpus_is_stored_once_and_a_gap_costs_only_its_own_pairs(tmp_path):
    rows = [("one", "um", "一"), ("two", "", "二"), ("three", "três", "三")]
    corpus = table(tmp_path, "a.tsv", rows, ("eng_Latn", "pt-BR", "zh_Hant"))
    manifest, report = prepare(tmp_path, [corpus], "tasks.directions=all")
    assert manifest.coverage.hubs == ["eng_Latn"]
    assert len(list((tmp_path / "run/data/tokens").iterdir())) == 3
    assert {name: size["rows"] for name, size in report["directions"].items() if name.startswith("zh")} == {
        "zh_Hant:eng_Latn": 3,
        "zh_Hant:pt-BR": 2,
    }
    assert stored_texts(manifest, "pt-BR", "pt-BR") == ["um", "três"]


def test_monolingual_text_is_denoised_and_rows_keep_their_origin(tmp_path):
    (tmp_path / "news.de").write_text("Erste Zeile.\n\nDritte Zeile.\n")
    records = [{"doc_id": f"doc-{n}", "translation": {"en": en, "de": de}} for n, (en, de) in enumerate(GOOD)]
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    manifest, _ = prepare(tmp_path, [{"file": "a.jsonl"}, {"files": {"de": "news.de"}}])
    assert stored_texts(manifest, "de", "de") == [*(de for _, de in GOOD), "Erste Zeile.", "Dritte Zeile."]
    assert [shard.corpus for shard in manifest.train["de"]] == [0, 1]
    origin = read_table(manifest.store, manifest.train["de:en"][0].columns["de"]).select(["line", "document"])
    assert origin.to_pydict() == {"line": [1, 3], "document": ["doc-0", "doc-1"]}


@pytest.mark.parametrize("slip", [None, 1200])
def test_a_slip_is_reported_near_its_line(tmp_path, slip):
    draw = random.Random(0)
    lengths = [draw.randint(5, 25) for _ in range(2001)]
    english = [f"{n} " + "word " * length for n, length in enumerate(lengths)]
    german = ["Wort " * (length + draw.randint(-3, 3)) for length in lengths]
    del german[slip or 2000]
    warnings = prepare(tmp_path, [table(tmp_path, "a.tsv", zip(english, german, strict=False))])[1]["warnings"]
    lines = [int(re.search(r"near line (\d+)", warning)[1]) for warning in warnings]
    assert lines == ([pytest.approx(slip, abs=250)] if slip else [])


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_vocabulary_spells_any_text_even_with_more_characters_than_pieces(tmp_path, kind):
    rows = [(f"sentence number {n}", "".join(chr(0x4E00 + 5 * n + i) for i in range(5))) for n in range(200)]
    manifest, _ = prepare(
        tmp_path, [table(tmp_path, "a.tsv", rows, ("en", "zh"))], f"vocab={{size: 400, kind: {kind}}}"
    )
    for language in ("en", "zh"):
        vocabulary, text = manifest.vocabulary(language), "</s> <unk> <0x41> <mask> 🦉 ሰላም 一丁"
        assert len(vocabulary) <= 400
        assert min(vocabulary.encode(text)) >= SPECIAL_TOKENS
        assert vocabulary.decode(vocabulary.encode(text)) == text


def test_the_vocabulary_sample_is_bounded_seeded_and_blind_to_the_parts(tmp_path, monkeypatch):
    def digest(name, *overrides):
        config = make_config(tmp_path / name, "vocab.sample=20", *overrides)
        return Preparation(config).run().vocabularies["en"].digest

    first = digest("a")
    monkeypatch.setattr(parts, "PART_ROWS", 40)
    assert digest("b") == first
    assert first not in (digest("b", "vocab.seed=2"), digest("b", "vocab.sample=21"))


def test_a_users_own_sentencepiece_model_is_used_as_it_is(tmp_path):
    sentences = iter([de for _, de in GOOD])
    options = {"vocab_size": 30, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_prefix=tmp_path / "own", **options)
    corpus = table(tmp_path, "a.tsv", GOOD)
    manifest, _ = prepare(tmp_path, [corpus], f"vocab.models.de={tmp_path}/own.model")
    assert manifest.vocabulary("de").model == (tmp_path / "own.model").read_bytes()
    assert stored_texts(manifest, "de:en", "de") == [de for _, de in GOOD]
    with pytest.raises(UserError, match="not a SentencePiece model"):
        prepare(tmp_path, [corpus], f"vocab.models.de={tmp_path}/a.tsv")


def test_only_what_changed_is_redone_and_a_killed_run_goes_on(tmp_path):
    def prepare_counting(folder, *overrides, die_after=None):
        def runner(jobs):
            results = []
            for job in reversed(jobs):
                if len(stages) == die_after:
                    raise KeyboardInterrupt
                stages.append(job.args[1].__name__)
                results.insert(0, job())
            return results

        stages = []
        return Preparation(make_config(folder, *overrides)).run(runner), stages

    expected = Preparation(make_config(tmp_path / "parallel")).run(run_in_threads).fingerprints()
    _, everything = prepare_counting(tmp_path / "serial")
    with pytest.raises(KeyboardInterrupt):
        prepare_counting(tmp_path, die_after=20)
    assert not (tmp_path / "run/data/manifest.json").exists()
    manifest, rest = prepare_counting(tmp_path)
    assert (manifest.fingerprints(), rest) == (expected, everything[20:])
    assert prepare_counting(tmp_path)[1] == []
    assert set(prepare_counting(tmp_path, "data.clean.max_tokens=6")[1]) == {"index"}
    assert prepare_counting(tmp_path, "data.train.1.lines=':300'")[1].count("train_vocabulary") == 2
    (Path(manifest.store) / manifest.train["en:qaa"][0].columns["qaa"]).unlink()
    assert prepare_counting(tmp_path)[1] == ["encode"]


@needs_shared
@pytest.mark.parametrize(
    "corpus",
    [
        {"files": {code: f"{name}/a.{code}" for code in ("en", "de")}}
        for name in ("windows", "inner-separators", "empty-side")
    ]
    + [{"files": {"en": "cp1252/a.en", "de": "cp1252/a.de"}, "encoding": "cp1252"}]
    + [
        {"file": name, "languages": ["en", "de"]}
        for name in ("quotes.tsv", "header.tsv", "extra-tab.tsv", "regional.tmx")
    ]
    + [{"file": name} for name in ("translation.jsonl", "header.tsv", "regional.tmx")],
    ids=str,
)
def test_the_hard_inputs_give_the_five_pairs(tmp_path, corpus):
    clean = [(SHARED / f"inputs/clean/a.{code}").read_text().splitlines() for code in ("en", "de")]
    assert stored_pairs(tmp_path, corpus, f"data.root={SHARED}/inputs") == list(zip(*clean, strict=True))


@pytest.mark.integration
@needs_shared
def test_all_100_ntrex_languages_are_prepared_and_decode_to_their_text(cli, tmp_path):
    from m2scale.config import load_config
    from m2scale.data.prepared import Manifest

    arguments = [str(ROOT / "recipes/ntrex100.yaml"), f"data.root={SHARED}/data/ntrex", f"run_dir={tmp_path}"]
    status, out, _ = cli("prepare", *arguments, "--json")
    assert (status, len(json.loads(out)["languages"])) == (0, 100)
    assert min(size["rows"] for size in json.loads(out)["directions"].values()) > 1700
    manifest = Manifest.load(load_config(arguments[0], arguments[1:]).run_dir)
    for language in manifest.vocabularies:
        vocabulary = manifest.vocabulary(language)
        for line in (
            gzip.decompress((SHARED / f"data/ntrex/{language}.txt.gz").read_bytes()).decode("utf-8-sig").split("\n")
        ):
            assert vocabulary.decode(vocabulary.encode(line)) == " ".join(unicodedata.normalize("NFC", line).split())
