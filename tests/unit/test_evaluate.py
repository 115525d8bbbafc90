import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

from data_tools.toy_languages import generate
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.cli.tables import print_ranking
from m2scale.data.vocabulary import END
from m2scale.evaluation.bleu import bleu_for, bootstrap
from m2scale.evaluation.kept import kept_shares
from m2scale.evaluation.ranking import rank
from m2scale.evaluation.report import render
from m2scale.evaluation.space import compare_spaces
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.identify import wrong_language_share
from m2scale.text.glossary import Glossary
from tests.support import reference


@pytest.fixture
def files(model):
    return {code: Path(model).parents[1] / f"valid.{code}" for code in ("en", "qaa", "qab")}


def test_the_scores_are_those_of_the_sacrebleu_command(cli, model, files, tmp_path):
    status, out, _ = cli(
        "evaluate", model, *(f"{code}={file}" for code, file in files.items()), "--out", tmp_path, "--json"
    )
    result = json.loads(out)
    directions = result["directions"]
    assert (status, len(directions)) == (0, 6)
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        files["en"],
        "-i",
        tmp_path / "qaa.en.txt",
        "-m",
        "bleu",
        "chrf",
        "-w",
        "6",
    ]
    bleu, chrf = json.loads(subprocess.check_output(command))
    assert bleu["score"] > 0
    assert (directions["qaa:en"]["bleu"], directions["qaa:en"]["chrf"]) == pytest.approx((bleu["score"], chrf["score"]))
    assert directions["qaa:en"]["bleu_signature"] == bleu["signature"]
    unseen = [directions["qaa:qab"], directions["qab:qaa"]]
    assert result["zero_shot_bleu"] == pytest.approx(sum(score["bleu"] for score in unseen) / 2)
    assert result["pivot_bleu"] == pytest.approx(sum(score["pivot_bleu"] for score in unseen) / 2)
    assert result["supervised_bleu"] == pytest.approx(
        sum(s["bleu"] for name, s in directions.items() if "en" in name) / 4
    )


def test_a_configs_test_sets_can_be_scored_by_direction(cli, model):
    config = Path(model).parents[1] / "config.yaml"
    result = json.loads(cli("evaluate", model, "--config", config, "--directions", "en:qab", "--json")[1])
    assert (list(result["directions"]), result["zero_shot_bleu"]) == (["en:qab"], None)


def test_a_model_trained_in_one_direction_is_scored_in_that_one(cli, model, files, tmp_path):
    ModelFolder(model).copy_to(copy := str(tmp_path / "one-way"))
    index = ModelFolder(copy).index
    index.modules = {name: file for name, file in index.modules.items() if name not in ("encoder.qaa", "decoder.en")}
    index.publish(copy)
    pair = [f"{code}={files[code]}" for code in ("en", "qaa")]
    assert list(json.loads(cli("evaluate", copy, *pair, "--no-ter", "--json")[1])["directions"]) == ["en:qaa"]
    assert "never trained" in cli("evaluate", copy, *pair, "--directions=qaa:en")[2]


def test_mistakes_exit_2(cli, model, files):
    english = f"en={files['en']}"
    for arguments, message in [
        ([english], "two or more"),
        ([english, f"qaa={files['qaa'].with_stem('test')}"], "has 200"),
        ([english, f"fr={files['qaa']}"], "no language 'fr'"),
        ([english, "qaa=missing"], "missing"),
    ]:
        status, _, err = cli("evaluate", model, *arguments)
        assert status == 2
        assert message in err


@pytest.mark.parametrize(
    ("code", "theirs", "output", "wanted"),
    [
        ("zho-CN", "zh", "他们今天早上去了市场", "他们今天早上去了学校"),
        ("jpn", "ja", "私は今朝、友達と市場へ行った。", "私は今朝、友達と学校へ行った。"),
        ("ko", "ko", "나는 오늘 아침 친구와 시장에 갔다.", "나는 오늘 아침 친구와 학교에 갔다."),
    ],
)
def test_chinese_japanese_and_korean_get_sacrebleus_own_choice_of_tokenizer(code, theirs, output, wanted):
    ours, expected = (bleu.corpus_score([output], [[wanted]]).score for bleu in (bleu_for(code), BLEU(trg_lang=theirs)))
    assert ours == expected > 40


def test_the_share_of_output_in_the_wrong_language():
    french, german = "Un homme joue de la guitare dans la rue.", "Ein Mann spielt auf der Straße Gitarre."
    assert wrong_language_share([french, german, french, french], [french] * 4, "fr") == 0.25
    assert wrong_language_share([french], [french], "qaa") is None


def test_the_report_shows_names_as_text():
    name = "<script>alert(1)</script> $\\frac$"
    run = {"id": "1", "name": name, "status": "FINISHED", "minutes": 1, "metrics": {"test/bleu/de.fr": 12.34}}
    runs = rank([run | {"settings": {"seed": name}}, run | {"settings": {"seed": "2"}}])
    page = render(runs, lambda *_: [(1, 2.0), (2, 1.0)], lambda _: None)
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 5
    assert ">12.3<" in page


def test_intervals_and_a_paired_bootstrap(cli, model, files):
    arguments = [f"{code}={files[code]}" for code in ("qaa", "en")]
    result = json.loads(cli("evaluate", model, *arguments, "--against", model, "--json")[1])
    score, comparison = result["directions"]["qaa:en"], result["comparison"]
    assert (score["bleu_difference"], comparison["p_value"], comparison["outcome"]) == (0, 1, "inconclusive")
    assert score["bleu_interval"][0] < score["bleu"] < score["bleu_interval"][1]
    assert (score["other_bleu"], score["p_value"]) == (score["bleu"], 1)
    lines = files["en"].read_text().splitlines()
    assert bootstrap(lines, lines[::-1], lines, bleu_for("en"))["p_value"] < 0.02


def test_a_comparison_ends_in_a_verdict(cli, model, fluent_model, files):
    arguments = [f"qaa={files['qaa']}", f"en={files['en']}", "--directions=qaa:en", "--beam=1", "--no-ter"]
    out = cli("evaluate", fluent_model, *arguments, "--against", model)[1]
    assert re.search(r"(?s)other model +difference +p.*qaa:en .* \+\d+\.\d\d +0\.001", out)
    assert out.splitlines()[-1].startswith("This model is significantly better than the other")


def test_analyze_tells_a_shared_space_from_a_collapsed_one(cli, model, files, tmp_path):
    same = json.loads(cli("analyze", model, f"en={files['en']}", f"qaa={files['qaa']}", "--out", tmp_path, "--json")[1])
    assert same["cosine"] > same["unrelated_cosine"]
    assert (tmp_path / "space.png").read_bytes().startswith(b"\x89PNG")
    apart, collapsed = (compare_spaces({"a": vectors, "b": vectors}) for vectors in (np.eye(4), np.full((4, 4), 0.5)))
    assert (apart["cosine"], apart["unrelated_cosine"], apart["retrieval"]) == (1, 0, 1)
    assert (collapsed["cosine"], collapsed["unrelated_cosine"], collapsed["retrieval"]) == (1, 1, 0.25)


def test_score_gives_the_plain_log_probability(cli, model, files):
    values = list(map(float, cli("score", model, f"qaa={files['qaa']}", f"en={files['en']}")[1].split()))
    loaded = LoadedModel(ModelFolder(model), "cpu", "fp32", 2)
    source, target = (loaded.vocabulary(code).encode(files[code].read_text().splitlines()[7]) for code in ("qaa", "en"))
    log_probs = reference.logits(reference.network_of(loaded.folder), "qaa", "en", [source], [target])[
        :, 0
    ].log_softmax(1)
    assert len(values) == 100
    assert values[7] == pytest.approx(log_probs[range(len(target) + 1), [*target, END]].mean().item(), abs=2e-4)


def test_a_repeated_warning_is_shown_once_with_its_count(cli, model, files, tmp_path):
    for code in ("qaa", "en"):
        (tmp_path / code).write_text(
            "".join(f"{line} " * 4 + "\n" for line in files[code].read_text().splitlines()[:20])
        )
    err = cli("evaluate", model, f"qaa={tmp_path}/qaa", f"en={tmp_path}/en", "--beam=1")[2]
    assert (err.count("Warning"), "applied 40 times" in err) == (1, True)


def test_fifty_mixed_runs_take_a_line_each_and_untested_ones_say_so(capsys):
    common = {f"train.key{n}": "0" for n in range(30)}
    valid = {"valid_loss": 2.0, "valid_loss/de.en": 2.0, "valid_bleu/de.en": 21.0, "valid_bleu/de.fr": 9.0}
    runs = [
        {"metrics": valid | {"valid_zero_shot_bleu": n}, "settings": common | {"seed": str(n)}} for n in range(48)
    ] + [
        {"metrics": valid | {"test/zero_shot_bleu": 3.0}, "settings": common | {"test_set": "news"}},
        {"metrics": {}, "settings": dict.fromkeys(common, "another\nvalue")},
    ]
    print_ranking(
        rank([{"id": "", "name": f"run{n}", "status": "FINISHED", "minutes": 1} | run for n, run in enumerate(runs)])
    )
    out = capsys.readouterr().out
    assert len([line for line in out.splitlines() if line.strip()]) == 50 + 3 * 3
    assert re.search(
        r"(?s)tested on news.*run48.*validation scores.*run47 +47.00 +21.00 +2.00 +seed=47 *\n.*run49", out
    )


def test_the_other_metrics_are_sacrebleus_and_noise_is_measured(cli, fluent_model, tmp_path):
    texts = generate(30, seed=8)
    texts = {code: [*texts[code], " ".join(texts[code][:2]) + " 4721"] for code in ("qaa", "qab")}
    for code, lines in texts.items():
        (tmp_path / code).write_text("\n".join(lines))
    options = ["--directions=qaa:qab", "--noise", "--tokenizer=char", "--out", tmp_path / "out"]
    command = ["evaluate", fluent_model, *(f"{code}={tmp_path / code}" for code in texts), *options]
    scores = json.loads(cli(*command, "--json")[1])["directions"]["qaa:qab"]
    written = (tmp_path / "out/qaa.qab.txt").read_text().splitlines()
    for name, metric in {"bleu": BLEU(tokenize="char"), "chrf++": CHRF(word_order=2), "ter": TER()}.items():
        assert scores[name] == metric.corpus_score(written, [texts["qab"]]).score
    assert {band: own["rows"] for band, own in scores["by_length"].items()} == {"1-10": 30, "11-20": 1}
    assert (scores["kept"], scores["noise"]["capitals"]) == ({"numbers": 1}, 1)
    assert 0 < scores["noise"]["typos"] < 1
    assert "Case-blind BLEU left: 100.0% capitals" in cli(*command)[1]


def test_the_share_kept_counts_what_is_missing():
    sources, translations = (
        ["<b>1,000</b> dogs for {name} and %s", "7 Dogs"],
        ["<b>1 000 Hunde für {name}", "8 Wauwaus"],
    )
    shares = kept_shares(sources, translations, Glossary({"dogs": "Wauwaus"}))
    assert shares == dict.fromkeys(("numbers", "placeholders", "tags", "terms"), 0.5)
