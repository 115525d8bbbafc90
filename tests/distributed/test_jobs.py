"""Each workflow once, quickly, as a job on one real Ray head. test_workflows.py disturbs them."""

import json
from pathlib import Path

import mlflow
import pytest

from data_tools.corpora import synthetic
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.prepared import read_hashed_table
from tests.support.jobs import last_json, ray_head
from tests.support.runs import small_config_file, write_config

LINES = generate(20, seed=3)["qaa"]


@pytest.fixture(scope="module")
def submit():
    with ray_head("--num-cpus=2") as ray_job:
        yield lambda job, *arguments: last_json(
            ray_job("submit", "--", "python", "-m", f"ray_jobs.{job}", *arguments, "--json").finish()
        )


def children_of(folder, result):
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    assert client.get_run(result["mlflow_run_id"]).info.status == "FINISHED"
    return client.search_runs(["1"], f"tags.mlflow.parentRunId = '{result['mlflow_run_id']}'")


def test_a_language_is_added_and_its_pack_merges(submit, cli, model, tmp_path):
    result = submit("add_languages", model, small_config_file(tmp_path, ("qac",)))
    assert [run.info.run_name for run in children_of(tmp_path, result)] == ["qac"]
    assert result["report"]["changed_old_modules"] == []
    assert cli("merge", model, result["languages"]["qac"]["pack"], "--out", tmp_path / "merged")[0] == 0
    assert ModelFolder(str(tmp_path / "merged")).digest == ModelFolder(result["model"]).digest
    grown = Translator.load(result["model"])
    assert grown.languages == ["en", "qaa", "qab", "qac"]
    assert grown.translate(LINES, "qaa", "qab") == Translator.load(model).translate(LINES, "qaa", "qab")


def test_a_round_trains_on_what_its_starting_model_wrote(submit, model, tmp_path):
    result = submit("train", small_config_file(tmp_path), f"train.init_from={model}", "backtranslate.rounds=1")
    (run,) = (run for run in children_of(tmp_path, result) if run.info.run_name == "round 1")
    assert run.data.tags["synthetic.model"] == ModelFolder(model).digest
    assert {"loss/synthetic", "test/zero_shot_bleu"} < set(run.data.metrics)
    assert ModelFolder(result["model"]).index.coverage.synthetic == [("qaa", "qab"), ("qab", "qaa")]


def test_backtranslate_writes_the_models_translations(submit, model, tmp_path):
    (tmp_path / "news.qaa").write_text("\n".join(LINES))
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    result = submit(
        "backtranslate",
        model,
        f"qaa={tmp_path}/news.qaa",
        f"--out={tmp_path}/out",
        "--export=tsv",
        f"--tracking-uri={uri}",
    )
    run = mlflow.MlflowClient(uri).get_run(result["mlflow_run_id"])
    assert (run.info.status, run.data.metrics["kept/qab.qaa"]) == ("FINISHED", result["rows"])
    _, *rows = (tuple(row.split("\t")) for row in (tmp_path / "out/qab.qaa.tsv").read_text().splitlines())
    assert len(rows) == result["rows"] > 10
    assert set(rows) <= set(zip(Translator.load(model).translate(LINES, "qaa", "qab"), LINES, strict=True))


def test_a_sweep_trains_scores_and_reports(submit, tmp_path):
    small_config_file(tmp_path)
    sweep = {"config": "../config.yaml", "run_dir": "runs", "variants": {"JM2M": {"tasks.denoise": "none"}}}
    (run,) = submit("sweep", write_config(tmp_path / "sweep", sweep))["runs"]
    assert (run["name"], run["status"]) == ("JM2M, seed 1", "FINISHED")
    scores = json.loads((tmp_path / "sweep/runs/JM2M-seed1/scores/scores.json").read_text())
    assert run["scores"]["supervised"] == pytest.approx(scores["supervised_bleu"])
    assert "JM2M, seed 1" in (tmp_path / "sweep/runs/report.html").read_text()


def test_prepare_and_evaluate_are_jobs_too(submit, cli, model, tmp_path):
    assert submit("prepare", small_config_file(tmp_path))["directions"]["en:qaa"]["rows"] > 350
    arguments = [model, "--config", Path(model).parents[1] / "config.yaml", "--directions=qaa:qab,en:qaa"]
    assert submit("evaluate", *arguments, "--workers=2") == json.loads(cli("evaluate", *arguments, "--json")[1])


@pytest.mark.slow  # test_readme.py tries two workers too, though not as a submitted job
def test_check_tries_two_workers_and_leaves_nothing_behind(submit, tmp_path):
    result = submit("check", small_config_file(tmp_path), "cluster.workers=2")
    assert (result["passed"], set(result["checks"])) == (
        True,
        {"storage", "mlflow", "collectives", "workers", "kernels", "steps"},
    )
    assert min(result[key] for key in ("tokens_per_second", "run_seconds", "gigabytes_per_second")) > 0
    assert [file.name for file in (tmp_path / "run").iterdir()] == [".m2scale.json"]


@pytest.mark.needs_kind("domain")
def test_extend_is_a_job_too(submit, model, tmp_path):
    result = submit("extend", model, small_config_file(tmp_path), "model.pack.name=new", "data.test.0.lines=:10")
    assert (Translator.load(result["model"]).domains, len(result["changes"][0]["directions"])) == (["new"], 6)


def test_a_training_completes_the_pairs_and_records_its_routes(submit, model, tmp_path):
    settings = ["complete_pairs={rounds: 1, steps: 4, beam: 1}", "train={route_sentences: 20, keep_languages: false}"]
    result = submit("train", small_config_file(tmp_path, pairs=100), f"train.init_from={model}", *settings)
    (run,), (stage,) = children_of(tmp_path, result), result["complete_pairs"]
    first, final = ModelFolder(str(tmp_path / "run/completion/first-stage")), ModelFolder(result["model"])
    assert (run.info.run_id, run.data.tags["synthetic.model"]) == (stage["mlflow_run_id"], first.digest)
    assert {"loss/translation", "loss/synthetic"} < set(run.data.metrics)
    assert "loss/denoising" not in run.data.metrics
    assert final.digest == ModelFolder(stage["run_dir"]).digest != first.digest
    assert {name: route.sentences for name, route in final.index.routes.items()} == {"qaa:qab": 20, "qab:qaa": 20}

    # Each real qaa sentence is paired with what the first stage's model makes of its real English.
    real, english = ((tmp_path / f"train.en-qaa.{code}").read_text().splitlines() for code in ("qaa", "en"))
    expected = set(zip(real, Translator.load(first.location).translate(english, "en", "qab", beam=1), strict=True))
    files = synthetic.read_index(run.data.tags["synthetic.data"])["qaa", "qab"]
    rows = [(row["source"], row["target"]) for file in files for row in read_hashed_table(file).to_pylist()]
    forward = {row for row in rows if row[0] in real}
    assert (len(forward) > 50, forward <= expected, 2 * len(rows)) == (True, True, stage["rows"])
