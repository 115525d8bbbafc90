"""Back-translation, added languages and sweeps, as real Ray jobs."""

import json
import re
from pathlib import Path

import mlflow
import pytest

from data_tools.corpora import synthetic
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from tests.support.jobs import last_json, m2scale, ray_head
from tests.support.runs import small_config_file, write_config

pytestmark = pytest.mark.slow


def test_backtranslation_is_exact_after_a_killed_actor_and_driver(model, tmp_path, cli):
    (tmp_path / "news.qaa").write_text("\n".join(generate(40_000, seed=8)["qaa"]))
    arguments = [
        model,
        f"qaa={tmp_path}/news.qaa",
        "--method=top-k",
        "--json",
        f"--tracking-uri=sqlite:///{tmp_path}/mlflow.db",
    ]
    with ray_head("--num-cpus=2") as ray_job:
        entry = ["python", "-m", "ray_jobs.backtranslate", *arguments, f"--out={tmp_path}/calm"]
        calm = last_json(ray_job("submit", "--", *entry).finish())
    assert calm["rows"] + sum(calm["dropped"]["qab:qaa"].values()) == 40_000

    def finished():
        return {file.name: file.stat().st_mtime_ns for file in tmp_path.glob("rough/finished/*.json")}

    with m2scale("backtranslate", *arguments, f"--out={tmp_path}/rough", "--workers=2") as job:
        job.wait_for(finished)
        next(process for process in job.descendants() if "_Actor" in " ".join(process.cmdline())).kill()
        count = len(finished())
        job.wait_for(lambda: len(finished()) > count + 2)
    before = finished()
    assert len(before) < 20
    rough = last_json(m2scale("backtranslate", *arguments, f"--out={tmp_path}/rough", "--export=tsv").finish())
    assert before.items() < finished().items()
    assert (tmp_path / "rough" / synthetic.INDEX).read_text() == (tmp_path / "calm" / synthetic.INDEX).read_text()
    assert len((tmp_path / "rough/qab.qaa.tsv").read_text().splitlines()) == rough["rows"] + 1
    assert "another generation" in cli("backtranslate", *arguments, f"--out={tmp_path}/rough", "--seed=2")[2]


def test_languages_added_together_or_apart_give_one_model_and_change_nothing_old(model, tmp_path, cli):
    base, config = tmp_path / "base", small_config_file(tmp_path, ("qaa", "qab", "qac"))
    cli("merge", model, "--languages=en,qaa", "--out", base)
    old_files = {file.relative_to(base): file.read_bytes() for file in base.glob("*/*")}

    together = last_json(m2scale("add-language", base, config, f"run_dir={tmp_path}/together", "--json").finish())
    assert list(together["languages"]) == ["qab", "qac"]
    for folder in (base, Path(together["model"])):
        assert {name: (folder / name).read_bytes() for name in old_files} == old_files
    lines = generate(20, seed=3)["qaa"]
    assert Translator.load(together["model"]).translate(lines, "qaa", "en") == Translator.load(base).translate(
        lines, "qaa", "en"
    )
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    children = client.search_runs(["1"], f"tags.mlflow.parentRunId = '{together['mlflow_run_id']}'")
    assert sorted(run.info.run_name for run in children) == ["qab", "qac"]

    cli("merge", base, together["languages"]["qac"]["pack"], "--out", tmp_path / "first")
    apart = last_json(
        m2scale("add-language", tmp_path / "first", config, f"run_dir={tmp_path}/apart", "--json").finish()
    )
    assert ModelFolder(apart["model"]).index == ModelFolder(together["model"]).index
    assert together["report"]["changed_old_modules"] == []
    assert {"qab:qac", "qac:qaa", "en:qab"} < set(together["report"]["new_directions"]["directions"])


def test_an_addition_that_trains_the_bridge_reports_the_change_and_merges_with_nothing(model, tmp_path, cli):
    arguments = [model, small_config_file(tmp_path, ("qac",)), "addition={train_bridge: true, adapter: 4}", "--json"]
    texts = generate(20, seed=3)
    for code in ("en", "qaa", "qac"):
        (tmp_path / f"own.{code}").write_text("\n".join(texts[code]))
    test = "data.test=[{files: {en: own.en, qaa: own.qaa, qac: own.qac}}]"
    result = last_json(m2scale("add-language", *arguments, test).finish())
    assert result["report"]["changed_old_modules"] == ["bridge"]
    assert list(result["report"]["old_directions_after"]["directions"]) == ["en:qaa", "qaa:en"]
    assert "another bridge" in cli("merge", model, result["model"], "--out", tmp_path / "merged")[2]


def test_rounds_resume_and_link_each_data_set_to_its_model(model, tmp_path):
    arguments = ["train", small_config_file(tmp_path), f"train.init_from={model}", "backtranslate.rounds=2", "--json"]
    with m2scale(*arguments) as job:
        job.wait_for(lambda: "Round 2" in job.stderr)
    first = ModelFolder(str(tmp_path / "run/round-1")).digest
    result = last_json(m2scale(*arguments).finish())
    assert ModelFolder(result["model"]).digest == ModelFolder(str(tmp_path / "run/round-2")).digest != first
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    second, before = client.search_runs(["1"], f"tags.mlflow.parentRunId = '{result['mlflow_run_id']}'")
    assert (second.data.tags["synthetic.model"], second.data.tags["synthetic.model_run"]) == (first, before.info.run_id)
    assert "test/zero_shot_bleu" in second.data.metrics
    card = Path(result["model"], "README.md").read_text()
    assert (card.count("## Training"), "valid_loss" in card, str(tmp_path) in card) == (2, True, False)


def test_a_sweep_is_ranked_and_skips_what_is_finished(tmp_path, cli):
    small_config_file(tmp_path)
    variants = {"JM2M": {"tasks.denoise": "none", "model.bridge.kind": "none"}, "DAE + TAB": None}
    sweep = write_config(tmp_path / "sweep", {"config": "../config.yaml", "run_dir": "runs", "variants": variants})
    runs = json.loads(m2scale("sweep", sweep, "--json").finish())["runs"]
    assert {run["name"]: run["differences"]["tasks.denoise"] for run in runs} == {
        "JM2M, seed 1": "none",
        "DAE + TAB, seed 1": "dae",
    }
    assert runs[0]["scores"]["zero-shot"] >= runs[1]["scores"]["zero-shot"]
    assert all(run["scores"][name] is not None for run in runs for name in ("supervised", "pivot", "retrieval"))
    assert (tmp_path / "sweep/runs/report.html").read_text().count("<img") == 3
    status, out, err = cli("sweep", sweep)
    assert (status, err) == (0, "")
    assert re.search(r"JM2M, seed 1 .*model\.bridge\.kind=none", out)
