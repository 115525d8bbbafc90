"""What format 2 stored must open in every later release. Never regenerate these files; add new ones beside them."""

import json
import shutil
from itertools import pairwise

import pytest

from m2scale import Translator
from m2scale.artifacts.run_config import load_extension_config, load_run_config
from m2scale.data.prepared import Manifest
from m2scale.export.runtime import ExportedModel
from m2scale.parallel.plan import Plan
from m2scale.search.beam import Search
from m2scale.text.pipeline import Pipeline
from m2scale.training.events import Record
from tests.support.packs import with_kind
from tests.support.runs import train_plainly
from tests.support.stored import (
    FORMAT_2,
    copy_of_format_2,
    early_stopping,
    format_2_lines,
    round_fertilities_as_format_2,
)

EXPECTED = json.loads((FORMAT_2 / "translations.json").read_text())
PACKS = json.loads((FORMAT_2 / "packs/model.json").read_text())["packs"]
LOSSES = json.loads((FORMAT_2 / "losses.json").read_text())


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return copy_of_format_2(tmp_path_factory.mktemp("stored"))


def kinds_in(case):
    """The kinds of pack that a stored case needs. Interactive speech also needs the synchronous decoder."""
    packs = [PACKS[name]["settings"] for name in (case["source"], *case["options"].values()) if name in PACKS]
    return [pack["kind"] for pack in packs] + ["synchronous" for pack in packs if pack["interactive"]]


@pytest.mark.parametrize("name", [with_kind(name, *kinds_in(case)) for name, case in EXPECTED.items()])
def test_each_model_and_pack_gives_the_same_translations(stored, name, monkeypatch):
    case = EXPECTED[name]
    if "fertility" in kinds_in(case):
        round_fertilities_as_format_2(monkeypatch)
    translator, source, options = Translator.load(stored / case["model"], "cpu"), case["source"], case["options"]
    lines = format_2_lines(source)
    if case["pictures"]:
        options = options | {"pictures": [str(stored / f"text/pictures/{n % 4}.png") for n in range(len(lines))]}

    def best(beam):
        return [tuple(best) for best, *_ in translator.candidates(lines, source, ["qab"], beam=beam, **options)["qab"]]

    assert best(1) == [(text, pytest.approx(score, abs=2e-3)) for text, score in case["greedy"]]
    with early_stopping():
        assert best(None) == [(text, pytest.approx(score, abs=2e-3)) for text, score in case["default"]]
    assert all(now > then - 2e-3 for (_, now), (_, then) in zip(best(None), case["default"], strict=True))
    if "document" in case:
        assert translator.translate_documents([lines], source, "qab", beam=1, **options) == [case["document"]]


def config_in(folder, name, *overrides):
    if name == "config":
        return load_run_config(str(folder / "config.yaml"), overrides)
    return load_extension_config(str(folder / "run"), str(folder / f"{name}.yaml"), overrides)


@pytest.mark.parametrize(
    "name", ["config", with_kind("documents", "concatenation"), with_kind("pictures", "picture-tokens")]
)
def test_a_checkpoint_resumes_with_the_same_losses(tmp_path, name):
    config = config_in(copy_of_format_2(tmp_path), name, f"train.steps={max(LOSSES[name])}", "train.log_every=1")
    losses = {str(event.step): event.metrics["loss"] for event in train_plainly(config)[0] if isinstance(event, Record)}
    assert losses == pytest.approx(LOSSES[name], abs=1e-3)


def one_epoch(config):
    manifest = Manifest.load(config.run_dir)
    plan = Plan(config, manifest.coverage, manifest)
    stream = plan.stream(plan.schedule.tasks[0])
    return [stream.batch_with_corpora(number)[0] for number in range(stream.batches_per_epoch)], manifest


@pytest.mark.needs_kind("concatenation")
def test_prepared_documents_know_the_sentence_before(stored):
    batches, manifest = one_epoch(config_in(stored, "documents"))
    decode, lines = manifest.vocabulary("en").decode, (stored / "text/documents.en").read_text().splitlines()
    rows = (zip(batch["en@-1"].rows(), batch["en"].rows(), strict=True) for batch in batches if "en@-1" in batch)
    pairs = {(decode(before), decode(row)) for batch in rows for before, row in batch if before}
    assert pairs == {pair for pair in pairwise(lines) if all(pair)}


@pytest.mark.needs_kind("picture-tokens")
def test_prepared_features_have_each_of_the_four_pictures(stored):
    pictures = [batch["picture"] for batch in one_epoch(config_in(stored, "pictures"))[0]]
    assert len({frames.tobytes() for batch in pictures for frames in batch.values.reshape(len(batch), -1)}) == 4


def test_the_export_runs_and_takes_a_language_from_a_new_one(cli, stored, tmp_path):
    shutil.unpack_archive(FORMAT_2 / "export.tar.xz", tmp_path)

    def translations():
        found = Pipeline(ExportedModel(tmp_path / "export"), "qaa", Search(1)).translate(format_2_lines("qaa"), ["qab"])
        return [best.text for best, *_ in found["qab"]]

    assert translations() == [text for text, _ in EXPECTED["default"]["greedy"]]
    assert cli("export", stored / "run", "--languages=qab", "--out", tmp_path / "new")[0] == 0
    shutil.copytree(tmp_path / "new/languages/qab", tmp_path / "export/languages/qab", dirs_exist_ok=True)
    assert translations() == [text for text, _ in EXPECTED["default"]["greedy"]]
