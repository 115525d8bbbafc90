"""A command deletes or replaces only what it made, and a refused one changes nothing."""

import os
import shutil
import threading
from pathlib import Path

import pytest

from data_tools.corpora.lines import read_lines
from m2scale import Translator
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.storage.stored_file import StoredFile
from m2scale.training.journal import clear_journal, read_journal
from tests.packaging.test_stored_kinds import STORED
from tests.support.runs import make_config, small_config_file, train_plainly
from tests.support.trees import snapshot, write_files
from tests.unit.test_decoding import LINES

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("name", ["metrics/results.csv", "model/modules/attention.py", "data/report.json", "lock.json"])
def test_a_run_dir_that_holds_the_users_own_files_is_refused(cli, tmp_path, name):
    config = small_config_file(tmp_path)
    write_files(tmp_path, {name: "mine"})
    before = snapshot(tmp_path)
    status, _, err = cli("train", config, f"run_dir={tmp_path}")
    assert (status, "was not made by m2scale" in err, snapshot(tmp_path)) == (2, True, before)


def test_the_demo_and_back_translation_spare_them_too(cli, model, tmp_path):
    write_files(tmp_path, {"generated/valid.en": "mine", "training.qaa": "mine"})
    before = snapshot(tmp_path)
    assert cli("demo", "--out", tmp_path)[0] == cli("backtranslate", model, "--out", tmp_path)[0] == 2
    assert snapshot(tmp_path) == before


def test_files_that_the_user_adds_to_our_folders_outlive_ours(tmp_path):
    config = make_config(tmp_path, "train.checkpoint_every=2", "train.keep_checkpoints=1", "data.valid=[]")
    train_plainly(config)
    own = ["metrics/results.csv", "model/vocab/terms.txt", "model/modules/my-12345678.py"]
    write_files(tmp_path / "run", dict.fromkeys([*own, "checkpoints/step-00000006/notes.txt"], "mine"))
    unpublished = StoredFile.write(f"{config.run_dir}/model", "modules/bridge", ".safetensors", b"a killed save")
    train_plainly(make_config(tmp_path, "train.keep_checkpoints=1", "data.valid=[]", "train.steps=8"))
    assert read_journal(config.run_dir, 0)[-1].step == 8
    clear_journal(config.run_dir)
    left = snapshot(tmp_path / "run")
    assert [name for name in left if "00000006" in name] == ["checkpoints/step-00000006/notes.txt"]
    assert {*own} < {*left}
    assert f"model/{unpublished.name}" not in left


def test_a_finished_model_is_never_replaced_by_another_training(cli, model, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    before = snapshot(folder)
    new = "data.train=[{files: {en: valid.en, qac: valid.qac}}]"
    assert "holds a training" in cli("add-language", STORED / "run", folder / "config.yaml", new, "data.valid=[]")[2]
    assert snapshot(folder) == before
    shutil.rmtree(folder / "run/checkpoints")
    before = snapshot(folder)
    assert "finished model with no checkpoint" in cli("train", folder / "config.yaml")[2]
    assert snapshot(folder) == before


@pytest.mark.parametrize("command", ["train", "prepare"])
def test_a_refused_resume_changes_nothing(cli, tmp_path, command):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    before = snapshot(folder)
    status, _, err = cli(command, folder / "config.yaml", "data.train.0.lines=:20")
    assert (status, "the prepared data differs" in err, snapshot(folder)) == (2, True, before)


def test_the_best_model_survives_averaging(tmp_path):
    settings = ["data.train.0.lines=:4", "data.train.1.lines=:4", "train.steps=80", "train.checkpoint_every=10"]
    models = []
    for average in (1, 2, 1):
        train_plainly(config := make_config(tmp_path, *settings, f"train.average={average}"))
        models.append(ModelFolder(config.run_dir).index)
    assert models[0].step < min(Checkpoints(config.run_dir).steps())
    assert models[0] == models[2] != models[1]
    ModelFolder(config.run_dir).verify()


def test_a_translator_outlives_the_replacement_of_its_model(model, tmp_path):
    folder = shutil.copytree(Path(model).parents[1], tmp_path / "copy")
    translator = Translator.load(folder / "run")
    translator.translate(LINES, "qaa", "en")
    longer = ["train.steps=152", "train.batch_tokens=250", "train.average=2"]
    train_plainly(load_run_config(str(folder / "config.yaml"), longer))
    assert translator.translate(LINES, "qaa", "qab") == Translator.load(folder / "run").translate(LINES, "qaa", "qab")


@pytest.fixture
def translate_to(cli, model, tmp_path):
    """Returns the text that the output should get."""
    (tmp_path / "in").write_text(LINES[0])

    def run(output):
        assert cli("translate", model, "--from=qaa", "--to=en", "-i", tmp_path / "in", "-o", output)[0] == 0
        return Translator.load(model).translate(LINES[:1], "qaa", "en")[0] + "\n"

    return run


def test_an_output_keeps_its_links_and_its_mode(translate_to, tmp_path):
    (real := tmp_path / "real").write_text("earlier and longer " * 20)
    real.chmod(0o600)
    (tmp_path / "soft").symlink_to(real)
    (tmp_path / "hard").hardlink_to(real)
    assert translate_to(tmp_path / "soft") == (tmp_path / "hard").read_text()
    assert ((tmp_path / "soft").is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)


def test_an_output_may_be_a_pipe(translate_to, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    received = []
    reader = threading.Thread(target=lambda: received.append(fifo.read_text()), daemon=True)
    reader.start()
    expected = translate_to(fifo)
    reader.join(10)
    assert (received, fifo.is_fifo()) == ([expected], True)
    out, into = os.pipe()  # as in -o >(wc -l)
    assert translate_to(f"/dev/fd/{into}").encode() == os.read(out, 1000)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_an_output_is_compressed_as_its_name_says(translate_to, tmp_path, suffix):
    for _ in ("new", "existing"):
        assert translate_to(file := tmp_path / f"out.{suffix}").splitlines() == list(read_lines(str(file)))
