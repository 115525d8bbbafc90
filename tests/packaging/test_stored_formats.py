"""What format 1 stored must open in every later release. Never regenerate these files; add new ones beside them."""

import shutil
from pathlib import Path

import pytest

from m2scale import Translator
from m2scale.artifacts.run_config import load_run_config
from m2scale.data.prepared import Manifest
from m2scale.parallel.plan import Plan
from m2scale.training.events import Record
from tests.support.corpora import stored_texts
from tests.support.runs import train_plainly
from tests.support.stored import early_stopping

STORED = Path(__file__).with_name("format-1")


@pytest.fixture
def config(tmp_path):
    return load_run_config(str(shutil.copytree(STORED, tmp_path / "copy") / "config.yaml"))


def test_the_model_gives_the_same_translations():
    sources, expected = ((STORED / name).read_text().splitlines() for name in ("valid.qaa", "translations.en"))
    translator = Translator.load(STORED / "run/model", "cpu")
    with early_stopping():
        stored = translator.candidates(sources, "qaa", ["en"])["en"]
    assert [best.text for best, *_ in stored] == expected
    today = translator.candidates(sources, "qaa", ["en"])["en"]
    assert all(now[0].score >= then[0].score - 1e-4 for now, then in zip(today, stored, strict=True))


def test_the_prepared_data_gives_the_same_rows(config):
    manifest = Manifest.load(config.run_dir)
    assert stored_texts(manifest, "en:qaa", "en") == list(dict.fromkeys((STORED / "train.en").read_text().splitlines()))
    plan = Plan(config, manifest.coverage, manifest)
    assert len(plan.stream(plan.schedule.tasks[0]).batch_with_corpora(0)[0]["qaa"]) > 0


def test_the_checkpoint_resumes(config):
    longer = config.model_copy(update={"train": config.train.model_copy(update={"steps": 301})})
    started, _, record = train_plainly(longer)[0]
    assert isinstance(record, Record)
    assert (started.step, record.step) == (300, 301)
    assert record.metrics["valid_loss"] == pytest.approx(1.25, abs=0.05)
