import json
import subprocess
import sys
from pathlib import Path

import pytest

from m2scale.evaluation.scores import bleu_for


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


def test_scripts_without_spaces_are_split_before_scoring():
    assert bleu_for("zho-CN").corpus_score(["他们今天早上去了市场"], [["他们今天早上去了学校"]]).score > 50
    assert bleu_for("ja").corpus_score(["きょうはいちばへいった"], [["きょうはいちばへいく"]]).score > 50
