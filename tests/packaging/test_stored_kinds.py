"""Every kind of thing that the release of format 1 stored. Never regenerate these files; add new ones beside them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from m2scale import Translator, UserError, storage
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.training.events import Record
from tests.support.corpora import stored_texts
from tests.support.runs import SMALL, make_plan, train_plainly, write_config
from tests.support.stored import early_stopping

STORED = Path(__file__).with_name("format-1-kinds")
EXPECTED = json.loads((STORED / "translations.json").read_text())


def assert_translates_as_before(folder, name):
    source, target, translations = EXPECTED[name].values()
    lines = (STORED / f"text/valid.{source}").read_text().splitlines()
    with early_stopping():
        assert Translator.load(folder, "cpu").translate(lines, source, target) == translations


@pytest.mark.parametrize("name", EXPECTED, ids=["TAB", "SEL with an adapter", "no bridge and a group", "pack"])
def test_each_kind_of_model_gives_the_same_translations(name):
    assert_translates_as_before(STORED / name, name)


def test_the_pack_merges_with_its_base(cli, tmp_path):
    assert cli("merge", STORED / "run", STORED / "pack", "--out", tmp_path / "merged")[0] == 0
    for name in ("run", "pack"):
        assert_translates_as_before(tmp_path / "merged", name)


def test_a_checkpoint_of_the_default_method_resumes(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    events = train_plainly(load_run_config(str(folder / "config.yaml"), ["train.steps=151"]))[0]
    (record,) = (event for event in events if isinstance(event, Record))
    assert (events[0].step, record.step) == (150, 151)
    before = json.loads((STORED / "run/checkpoints/step-00000150/checkpoint.json").read_text())["progress"]
    assert record.metrics["valid_loss"] == pytest.approx(before["best_loss"], abs=0.05)
    assert "loss/alignment" in record.metrics
    again = load_run_config(str(folder / "config.yaml"), ["train.steps=152"])
    assert (again.method, train_plainly(again)[0][0].step) == ("fixed", 151)
    with pytest.raises(UserError, match=r"train.optimizer \(was adamw, now muon\)"):
        Checkpoints(f"{STORED}/run").newest().require_compatible(
            load_run_config(str(folder / "config.yaml"), ["train.optimizer=muon"])
        )


def test_the_synthetic_rows_train_the_model_on(tmp_path):
    corpora = f"data.train=[{{files: {{en: valid.en, qaa: valid.qaa, qab: valid.qab}}}}, {{file: {STORED}/synthetic}}]"
    settings = [f"run_dir={tmp_path}", f"train.init_from={STORED}/run", corpora, "data.valid=[]", "train.steps=2"]
    config = load_run_config(str(STORED / "config.yaml"), settings)
    real = (STORED / "text/valid.qaa").read_text().splitlines()
    assert stored_texts(make_plan(config).manifest, "qab>qaa", "qaa") == real
    assert (config.train.optimizer, config.train.start_alike, config.model.bridge.queries) == ("adamw", False, 8)
    train_plainly(config)
    assert ModelFolder(str(tmp_path)).index.coverage.synthetic == [("qab", "qaa")]


_PREDICT = """
import json, sys, mlflow, pandas
lines = open(sys.argv[2]).read().splitlines()
table = pandas.DataFrame({"text": lines, "source": "qaa", "target": "qab"})
print(json.dumps([mlflow.pyfunc.load_model(sys.argv[1]).predict(table), sys.modules["m2scale"].__file__]))
"""


@pytest.mark.parametrize("first", ["", "from m2scale import Translator"], ids=["fresh", "after importing m2scale"])
def test_the_logged_mlflow_model_predicts(tmp_path, first):
    shutil.unpack_archive(STORED / "logged-model.tar.xz", tmp_path)
    command = [sys.executable, "-c", first + _PREDICT, tmp_path / "logged", STORED / "text/valid.qaa"]
    translations, code = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert translations == EXPECTED["run"]["translations"]
    assert code.startswith(str(tmp_path)) == (not first)  # a fresh process runs the code that was logged with it


def test_a_run_goes_on_with_the_rows_that_its_first_readers_made(tmp_path, monkeypatch):
    """Format 1 kept a spreadsheet's quotes, and noted its rows under a file's size and time of modification."""
    rows = zip(*((STORED / f"text/valid.{code}").read_text().splitlines() for code in ("en", "qaa")), strict=True)
    (file := tmp_path / "a.tsv").write_text("".join(f'"{en} ""a"""\t{qaa}\n' for en, qaa in rows))
    settings = SMALL | {"data": {"train": [{"file": "a.tsv", "languages": ["en", "qaa"]}]}}
    config = load_run_config(write_config(tmp_path, settings))
    with monkeypatch.context() as earlier:
        earlier.setattr("data_tools.corpora.tsv._unquoted", str)
        train_plainly(config)
    (note,) = (tmp_path / "run/data/done").glob("split_source-*")
    source = {"format": "tsv", "files": [str(file)], "languages": ["en", "qaa"], "lines": ":", "encoding": "utf-8"}
    arguments = json.dumps([1, [source, [f"{file.stat().st_size} {file.stat().st_mtime_ns}"]]], separators=",:")
    note.rename(note.with_name(f"split_source-{storage.digest(arguments.encode())}.json"))
    assert stored_texts(make_plan(config).manifest, "en:qaa", "en")[0].endswith('""a"""')
    new = load_run_config(
        str(tmp_path / "config.yaml"), [f"run_dir={tmp_path}/new", f"data.prepared={tmp_path}/run/data"]
    )
    assert stored_texts(make_plan(new).manifest, "en:qaa", "en")[0].endswith(' "a"')
