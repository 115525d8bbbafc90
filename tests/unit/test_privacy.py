"""What a model, its card and its export reveal of the training data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from m2scale import Translator
from m2scale.artifacts.card import training_section
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_extension_config, load_run_config
from m2scale.config import load_config
from m2scale.data.word_list import words_in
from tests.support.privacy import RARE_WORDS, leaks_in, plant
from tests.support.runs import make_plan, small_config_file, train_plainly, write_config
from tests.support.stored import FORMAT_2, copy_of_format_2, format_2_lines


@pytest.mark.parametrize(
    "settings",
    [[], ["vocab.kind=unigram"], ["model.groups={all: {languages: [en, qaa, qab]}}"]],
    ids=["BPE", "unigram", "one vocabulary for all"],
)
def test_no_vocabulary_holds_a_rare_word_however_much_room_it_has(tmp_path, settings):
    file = small_config_file(tmp_path)
    plant(tmp_path)
    manifest = make_plan(load_config(file, ["vocab.size=16000", *settings])).manifest
    assert leaks_in(tmp_path / "run/data/vocab") == []
    english = manifest.vocabulary("en")
    assert "farmer" in english.word_ranks
    assert len(english.encode("farmer")) == 1
    assert english.decode(english.encode(RARE_WORDS[0])) == RARE_WORDS[0]


@pytest.mark.needs_kind("domain")
def test_a_domain_pack_adds_no_rare_word_and_inherits_no_unfiltered_list(tmp_path):
    stored = copy_of_format_2(tmp_path)
    for code in ("en", "qab"):
        (tmp_path / code).write_text(f"{RARE_WORDS[0]} " * 9 + "\n" + "".join(f"zorblat {n}\n" for n in range(9)))
    settings = {"run_dir": "pack", "data": {"train": [{"files": {"en": "en", "qab": "qab"}}]}}
    file = write_config(tmp_path, settings | {"model": {"pack": {"name": "clinic"}}})
    vocabulary = make_plan(load_extension_config(str(stored / "run"), file)).manifest.vocabulary("en")
    assert list(vocabulary.word_ranks) == ["zorblat"]
    assert RARE_WORDS[0].encode() not in vocabulary.model


@given(st.lists(st.lists(st.sampled_from("abcdef"), max_size=4).map(" ".join), max_size=9), st.randoms())
def test_a_word_list_keeps_no_trace_of_the_order_of_words_or_sentences(sentences, random):
    from m2scale.data.word_list import without_word_list, word_list_field

    shuffled = [" ".join(random.sample(words, len(words))) for words in map(str.split, reversed(sentences))]
    field = word_list_field(sentences, 100, 3)
    assert word_list_field(shuffled, 100, 3) == field
    assert set(words_in(field)) == {word for word in "abcdef" if sum(word in line for line in sentences) >= 3}
    assert without_word_list(b"pieces" + field) == b"pieces"


def listed_words(folder):
    return {word for file in Path(folder).rglob("*.model") for word in words_in(file.read_bytes())}


@pytest.mark.integration
def test_an_export_leaves_out_an_unfiltered_list_and_says_so(cli, tmp_path):
    status, _, err = cli("export", FORMAT_2 / "run", "--out", tmp_path)
    assert (status, listed_words(tmp_path)) == (0, set())
    assert "leaves out the word lists of en, qaa, qab" in err


@pytest.mark.needs_kind("domain", "reversed")
def test_a_model_without_its_lists_translates_as_before_and_takes_its_earlier_packs(cli, tmp_path):
    assert "--no-word-lists" in cli("merge", FORMAT_2 / "run", "--out", tmp_path / "copy")[2]
    assert listed_words(tmp_path / "copy")
    assert cli("merge", FORMAT_2 / "run", "--no-word-lists", "--out", tmp_path / "clean")[0] == 0
    assert cli("merge", FORMAT_2 / "packs", tmp_path / "clean", "--out", tmp_path / "both")[0] == 0
    assert listed_words(tmp_path / "clean") == listed_words(tmp_path / "both") == set()
    for options in ({}, {"domain": "domain"}, {"decoder": "reversed"}):
        before, after = (
            Translator.load(folder).translate(format_2_lines("en"), "en", "qab", **options)
            for folder in (FORMAT_2 / "packs", tmp_path / "both")
        )
        assert before == after


@pytest.mark.integration
@pytest.mark.parametrize("lost", [[], ["data"]], ids=["with its prepared data", "without"])
def test_a_run_that_began_with_unfiltered_lists_resumes_and_publishes_none(tmp_path, lost):
    stored = copy_of_format_2(tmp_path)
    for name in lost:
        (stored / "run" / name).rename(tmp_path / name)
    started, *_ = train_plainly(
        load_run_config(str(stored / "config.yaml"), ["train.steps=501", "train.keep_checkpoints=2", "train.average=2"])
    )[0]
    assert (started.step, listed_words(stored / "run/model")) == (500, set())


@pytest.mark.integration
def test_mlflow_gets_no_unfiltered_list(tmp_path):
    from m2scale.config import schema
    from ray_jobs.workflows.job import locked_job

    with locked_job(str(tmp_path / "run"), [], schema.Cluster()) as job:
        job.log_model(job.open_run(schema.Tracking(uri=f"sqlite:///{tmp_path}/mlflow.db")), str(FORMAT_2 / "run/model"))
    (index,) = (tmp_path / "mlartifacts").rglob("model.json")
    assert (ModelFolder(str(index.parent)).languages, listed_words(index.parent)) == (["en", "qaa", "qab"], set())


def test_a_card_names_no_folder(tmp_path):
    small_config_file(folder := tmp_path / "First Last/Acme lawsuit 2026")
    corpus = {"files": {code: f"{folder}/train.en-qaa.{code}" for code in ("en", "qaa")}}
    preparation = Preparation(
        config := load_config(write_config(tmp_path, {"run_dir": "run", "data": {"train": [corpus]}}))
    )
    section = training_section(config, write_report(preparation, preparation.run()), {})
    assert "files: [train.en-qaa.en, train.en-qaa.qaa]" in section
    assert not any(word in section for word in ("First", "Acme", "lawsuit"))


_AT_IMPORT = """
import os, runpy, sys

class Watcher:
    def find_spec(self, name, *_):
        if name == "{library}":
            print(os.environ.get("{setting}"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watcher())
{start}
"""


def setting_at_import(library, setting, start, folder=None):
    environment = {name: value for name, value in os.environ.items() if name != setting}
    script = _AT_IMPORT.format(library=library, setting=setting, start=start)
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment, text=True).strip()


@pytest.mark.integration
def test_telemetry_is_off_before_a_library_loads(cli, tmp_path):
    assert setting_at_import("mlflow", "MLFLOW_DISABLE_TELEMETRY", "import m2scale.tracking.tracker") == "true"
    assert setting_at_import("onnxruntime", "ORT_DISABLE_TELEMETRY", "import m2scale.export.folder") == "1"
    assert cli("export", FORMAT_2 / "run", "--languages=en", "--out", tmp_path)[0] == 0
    assert setting_at_import("onnxruntime", "ORT_DISABLE_TELEMETRY", "runpy.run_path('translate.py')", tmp_path) == "1"
