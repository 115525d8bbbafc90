"""The whole model learns the generated domain `old`, by fine-tuning or with a corpus's tag."""

import json

from data_tools.toy_languages import write_corpora
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from ray_jobs.workflows.changes import measure_changes
from tests.support.domains import GENERAL, domain_config, in_the_domain, share_right
from tests.support.runs import train_plainly


def test_fine_tuning_keeps_the_other_languages_and_reports_what_was_forgotten(fluent_model, tmp_path):
    general = write_corpora(tmp_path / "general", ["qaa", "qab"], 1)["test"][0]["files"]
    tests = [
        {"files": {"en": "test.en", "qaa": "test.qaa"}},
        {"files": {c: f"general/{f}" for c, f in general.items()}},
    ]
    settings = [f"train.init_from={fluent_model}", "train.steps=60", f"data.test={json.dumps(tests)}"]
    config = load_run_config(domain_config(tmp_path, ["qaa"]), settings)
    train_plainly(config)
    tuned, base = ModelFolder(config.run_dir), ModelFolder(fluent_model)
    assert (tuned.languages, tuned.index.modules["decoder.qab"]) == (base.languages, base.index.modules["decoder.qab"])
    own, other = (change["directions"] for change in measure_changes(config))
    assert own["en:qaa"]["after"] > own["en:qaa"]["before"] + 20
    assert other["en:qaa"]["after"] < other["en:qaa"]["before"] - 20
    assert other["qab:en"]["after"] > 20


def test_a_corpus_tag_chooses_between_two_translations(fluent_model, tmp_path):
    general = write_corpora(tmp_path / "general", ["qab"], 2000)["train"][0]["files"]
    own = {"files": {code: f"train.en-qab.{code}" for code in ("en", "qab")}, "domain": "old"}
    corpora = [own, {"files": {code: f"general/{file}" for code, file in general.items()}}]
    settings = [
        f"train.init_from={fluent_model}",
        f"data.train={json.dumps(corpora)}",
        "data.valid=[]",
        "train.steps=450",
    ]
    config = load_run_config(
        domain_config(tmp_path, ["qab"]), [*settings, "tasks={directions: [en:qab], denoise: none}"]
    )
    train_plainly(config)
    assert share_right(config.run_dir, "en", "qab", in_the_domain(60, seed=9), domain="old") > 0.7
    assert share_right(config.run_dir, "en", "qab", GENERAL) > 0.7
