"""What format 3 stored must open in every later release. Never regenerate these files; add new ones beside them.

The route was set and not measured, and the imported models are stand-ins with random weights.
"""

import json
import shutil
from pathlib import Path

import pytest

from m2scale import Translator
from m2scale.artifacts.run_config import load_extension_config, load_run_config
from m2scale.export.runtime import ExportedModel
from m2scale.search.beam import Search
from m2scale.text.pipeline import Pipeline
from m2scale.training.events import Record
from tests.support.runs import train_plainly
from tests.support.stored import FORMAT_2, format_2_lines

STORED = Path(__file__).with_name("format-3")
EXPECTED = json.loads((STORED / "translations.json").read_text())
LOSSES = json.loads((STORED / "losses.json").read_text())
WITH_PACK = pytest.mark.needs_kind("pretrained")


@pytest.fixture
def stored(tmp_path):
    """The text and the pretrained encoder are format 2's. A pack names its encoder by an absolute path."""
    copy = shutil.copytree(STORED, tmp_path / "format-3")
    for name in ("text", "encoders"):
        shutil.copytree(FORMAT_2 / name, copy / name)
    index = copy / "pack/model/model.json"
    index.write_text(index.read_text().replace("hf:/tmp/format-3/", f"hf:{copy}/"))
    return copy


@pytest.mark.parametrize("name", [pytest.param(name, marks=[WITH_PACK] * (name == "pack")) for name in EXPECTED])
def test_each_model_gives_the_same_translations(stored, name):
    model, source, target, options, expected = EXPECTED[name].values()
    lines = format_2_lines(source)
    found = Translator.load(stored / model, "cpu").candidates(lines, source, [target], **options)[target]
    assert [tuple(best) for best, *_ in found] == [(text, pytest.approx(score, abs=2e-3)) for text, score in expected]


@pytest.mark.parametrize("name", ["config", pytest.param("domain", marks=pytest.mark.needs_kind("domain"))])
def test_a_checkpoint_resumes_with_the_same_losses(stored, name):
    file, more = str(stored / f"{name}.yaml"), [f"train.steps={max(LOSSES[name])}", "train.log_every=1"]
    config = load_run_config(file, more) if name == "config" else load_extension_config(str(stored / "run"), file, more)
    losses = {str(event.step): event.metrics["loss"] for event in train_plainly(config)[0] if isinstance(event, Record)}
    assert losses == pytest.approx(LOSSES[name], abs=1e-3)


def test_the_export_runs_by_its_recorded_route(tmp_path):
    shutil.unpack_archive(STORED / "export.tar.xz", tmp_path)
    pipeline = Pipeline(ExportedModel(tmp_path / "export"), "qaa", Search(), "auto")
    found = pipeline.translate(format_2_lines("qaa"), ["qab"])["qab"]
    assert [best.text for best, *_ in found] == [text for text, _ in EXPECTED["recorded route"]["expected"]]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("grown", marks=pytest.mark.needs_kind("student")),  # an import, added languages and a fast decoder
        pytest.param("phrases", marks=pytest.mark.needs_kind("fertility")),  # a deeper decoder, with a phrase table
        pytest.param("context", marks=pytest.mark.needs_kind("concatenation")),  # one direction, and context layers
    ],
)
def test_each_further_model_gives_the_same_translations(name):
    folder = STORED.with_name(f"format-3-{name}")
    translator = Translator.load(folder / "model", "cpu", "fp32")
    for case in json.loads((folder / "translations.json").read_text()):
        source, target, decoder, lines, expected = case.values()
        found = translator.candidates(lines, source, [target], decoder=decoder)[target]
        assert [list(best) for best, *_ in found] == [[text, pytest.approx(s, abs=2e-3)] for text, s in expected]
