"""The shell blocks of the how-to pages, on generated text that goes by the names of real languages."""

import json
import os
import re
import subprocess
from pathlib import Path

import mlflow
import pytest

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.config import load_config
from tests.support.jobs import BIN
from tests.support.runs import SMALL, train_plainly, write_config
from tests.support.teachers import write_trained_teacher

DOCS = Path(__file__).parents[2] / "docs"
QUICK = "train.steps=4 train.batch_tokens=100 vocab.size=400 cluster.cpus_per_worker=1"


def follow(page, folder, without=None, **environment):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (DOCS / page).read_text())
    script = "".join(block for block in blocks if not (without and without in block))
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "SETTINGS": QUICK} | environment
    result = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_texts(folder, name, count, seed):
    texts = dict(zip(("en", "de", "fr"), generate(count, seed).values(), strict=False))
    for code, lines in texts.items():
        (folder / f"{name}.{code}").write_text("".join(f"{line}\n" for line in lines))
    return texts


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    write_texts(folder := tmp_path_factory.mktemp("general"), "train", 300, seed=2)
    corpora = [{"files": {"en": "train.en", code: f"train.{code}"}} for code in ("de", "fr")]
    train_plainly(load_config(write_config(folder, SMALL | {"data": {"train": corpora}}), ["train.steps=30"]))
    return folder / "run/model"


def test_distilling(tmp_path):
    test, mono = write_texts(tmp_path, "test", 5, seed=1), write_texts(tmp_path, "mono", 100, seed=2)
    teacher = write_trained_teacher(tmp_path / "teacher", list(zip(mono["en"][:30], mono["de"], strict=False)), 60)
    output = follow("distilling.md", tmp_path, TEACHER=teacher)
    student = ModelFolder(str(tmp_path / "runs/student"))
    assert list(map(str, student.index.coverage.directions)) == ["de:en", "en:de", "en:fr", "fr:en"]
    assert output.splitlines()[-5:] == Translator.load(student.location).translate(test["de"], "de", "fr")


@pytest.mark.needs_kind("domain")
def test_domains(general, tmp_path):
    (tmp_path / "general").symlink_to(general)
    test, _ = write_texts(tmp_path, "test", 5, seed=1), write_texts(tmp_path, "legal", 100, seed=3)
    output = follow("domains.md", tmp_path)
    assert output.count("BLEU on test.en") == 2
    assert (
        "\n".join(Translator.load(tmp_path / "runs/legal").translate(test["en"], "en", "de", domain="legal")) in output
    )
    assert Translator.load(tmp_path / "runs/tuned").languages == ["de", "en", "fr"]
    runs = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").search_runs(["1"])
    assert [(run.info.status, "bleu_change/0/en.de" in run.data.metrics) for run in runs] == [("FINISHED", True)] * 2


def test_exporting(general, tmp_path):
    """With this environment. tests/packaging installs a new one."""
    (tmp_path / "general").symlink_to(general)
    (tmp_path / "small").symlink_to(BIN.parent)
    output = follow("exporting.md", tmp_path, without="pip install")
    assert output.splitlines()[-1:] == Translator.load(general).translate(["Two dogs run."], "en", "de")


def test_adding_a_language_to_nllb(imported, tmp_path):
    for name, count in (("train", 100), ("valid", 2)):
        texts = write_texts(tmp_path, name, count, seed=count)
        (tmp_path / f"{name}.de").rename(tmp_path / f"{name}.es")
    output = follow("adding-to-nllb.md", tmp_path, NLLB=imported("nllb")[0])
    assert output.splitlines()[-2:] == Translator.load(tmp_path / "runs/spanish").translate(texts["de"], "es", "de")
    report = json.loads((tmp_path / "runs/spanish/report.json").read_text())
    assert (report["changed_old_modules"], list(report["new_directions"]["directions"])) == ([], ["en:es", "es:en"])
    assert (tmp_path / "ct2/es-de/model.bin").exists()


@pytest.mark.slow
@pytest.mark.needs_kind("student")
def test_a_fast_decoder(imported, tmp_path):
    """The import runs a back-translation job here. Its weights are random, so it first learns to end a sentence."""
    test, _ = write_texts(tmp_path, "test", 2, seed=1), write_texts(tmp_path, "mono", 100, seed=2)
    train = {
        "init_from": imported("nllb")[1],
        "steps": 60,
        "batch_tokens": 300,
        "learning_rate": 0.01,
        "warmup_steps": 1,
    }
    data = {"train": [{"files": {"en": "mono.en", "de": "mono.de"}}]}
    train_plainly(load_run_config(write_config(tmp_path, {"run_dir": "tuned", "data": data, "train": train})))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/nllb").symlink_to(tmp_path / "tuned/model")
    output = follow("fast-decoder.md", tmp_path)
    fast = Translator.load(tmp_path / "runs/fast")
    assert output.splitlines()[-2:] == fast.translate(test["en"], "en", "de", decoder="fast")
    assert (tmp_path / "runs/fast/teachers/en.de/synthetic.json").exists()
