"""What tells a user which model is better, and whether one is good enough to back-translate with."""

import json
import shutil

import numpy as np
import pytest

from data_tools.toy_languages import generate
from m2scale.artifacts.card import training_section, validation_bleu, write_card
from m2scale.cli.tables import print_ranking
from m2scale.config import Config
from m2scale.evaluation.bleu import bleu_for, bootstrap
from m2scale.evaluation.ranking import rank
from m2scale.evaluation.significance import mean_interval, paired_test, resampled_bleu

REFERENCES, BLEU = generate(200, seed=1)["en"], bleu_for("en")


def spoilt(share, seed):
    random = np.random.default_rng(seed)
    return [" ".join("x" if random.random() < share else word for word in line.split()) for line in REFERENCES]


def difference(ours, theirs):
    scores = [BLEU.corpus_score(lines, [REFERENCES]).score for lines in (ours, theirs)]
    return scores[0] - scores[1], resampled_bleu(ours, REFERENCES, BLEU) - resampled_bleu(theirs, REFERENCES, BLEU)


def test_one_directions_interval_is_that_of_sacrebleu():
    lines = spoilt(0.2, seed=1)
    expected = bootstrap(lines, None, REFERENCES, BLEU)["bleu_interval"]
    assert mean_interval([resampled_bleu(lines, REFERENCES, BLEU)]) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    ("share", "sentences", "outcome"),
    [(0.1, 200, "better"), (0.3, 200, "worse"), (0.2, 200, "inconclusive"), (0.1, 19, "inconclusive")],
)
def test_the_verdict(share, sentences, outcome):
    pairs = [difference(spoilt(share, seed), spoilt(0.2, seed + 10)) for seed in range(2)]
    assert paired_test(*zip(*pairs, strict=True), sentences)["outcome"] == outcome


def test_directions_that_err_on_the_same_sentences_are_no_further_evidence():
    first, again = (difference(spoilt(0.19, 1), spoilt(0.2, 2)) for _ in range(2))
    once, twice = (paired_test(*zip(*pairs, strict=True), 200) for pairs in ([first], [first, again]))
    assert (twice["p_value"], twice["interval"]) == (once["p_value"], once["interval"])


def test_compare_shows_intervals_and_only_what_differs_within_a_table(capsys):
    def run(name, bleu, **settings):
        metrics = {f"test/zero_shot_bleu{end}": bleu + by for end, by in (("", 0), ("_low", -1), ("_high", 1))}
        return {"id": name, "name": name, "status": "FINISHED", "minutes": 1, "metrics": metrics, "settings": settings}

    real = [{"file": "/corpora/a-long-name-for-the-real-text.tsv"}]
    a = run("a", 20, test_set="news", dropout="0", corpora=json.dumps(real))
    b = run("b", 21, test_set="news", dropout="0", corpora=json.dumps([*real, {"file": "synthetic"}]))
    ranked = rank([a, b, run("unrelated", 9, test_set="legal", dropout="0.3")])
    assert [list(each.differences) for each in ranked] == [["corpora"], ["corpora"], []]
    print_ranking(ranked)
    out = capsys.readouterr().out
    assert all(text in out for text in ("21.00 ±1.00", "synthetic", "intervals overlap"))
    cleaned = run("cleaned", 22, **a["settings"], **{"data.clean.min_similarity": "0.5"})
    assert [each.differences for each in rank([a, cleaned])] == [
        {"data.clean.min_similarity": x} for x in ("0.5", "None")
    ]
    print_ranking(rank([a, run("c", 23, test_set="news")]))
    assert "overlap" not in capsys.readouterr().out


def test_back_translation_warns_of_the_weak_directions_that_it_would_use(cli, model, tmp_path):
    folder = str(shutil.copytree(model, tmp_path / "model"))
    scores = {"qaa:qab": 0.9, "qab:qaa": 30.0, "qaa:en": 30.0, "en:qab": 30.0}
    config = Config(run_dir="x", data={"train": [{"file": "x"}]})
    report = {"corpora": [{"kept": 1}], "languages": ["en", "qaa", "qab"]}
    write_card(folder, [], training_section(config, report, {f"valid_bleu/{n}": x for n, x in scores.items()}))
    assert {str(pair): score for pair, score in validation_bleu(folder).items()} == scores
    (tmp_path / "text").write_text(generate(1, seed=1)["qaa"][0])

    def warnings(*options):
        command = ["backtranslate", folder, f"qaa={tmp_path}/text", "--out", tmp_path / "out", "--dry-run", "--json"]
        _, out, err = cli(*command, *options)
        found = json.loads(out)["warnings"]
        assert ("too weak" in err) == bool(found)
        return found

    assert "under 5 in qaa:qab (0.9)." in warnings("--directions=qab:qaa")[0]
    assert warnings("--directions=qaa:qab", "--forward")
    assert not warnings("--directions=qab:qaa", "--via=en")
    write_card(folder, [], training_section(config, report, {"valid_bleu/qaa:en": 30.0, "valid_bleu/en:qab": 2.0}))
    assert "qaa:qab (at most about 2.0)" in warnings("--directions=qab:qaa")[0]
