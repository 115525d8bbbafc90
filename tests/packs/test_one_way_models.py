"""Growing a model that was trained in one direction, and so has no target encoder and no source decoder."""

import pytest

from m2scale import Translator
from m2scale.artifacts.merge import merge_models
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from ray_jobs.workflows.addition_configs import addition_configs
from tests.support.decoders import TEXTS
from tests.support.packs import extend, pack_config_file
from tests.support.runs import make_config, small_config_file, train_plainly


@pytest.fixture(scope="module")
def one_way(tmp_path_factory):
    config = make_config(
        tmp_path_factory.mktemp("one-way"), "tasks={directions: [en:qab], denoise: none}", "train.steps=5"
    )
    train_plainly(config)
    return config.run_dir


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("cascaded", {}), ("cache", {}), ("concatenation", {"context_layers": 1}), ("two-pass", {"context_layers": 2})],
)
def test_a_document_pack_reads_its_context(one_way, tmp_path, kind, settings):
    (tmp_path / "ids").write_text("".join(f"{row // 3}\n" for row in range(len(TEXTS["en"]))))
    for code in ("en", "qab"):
        (tmp_path / code).write_text("\n".join(TEXTS[code]))
    data = {"train": [{"files": {"en": "en", "qab": "qab"}, "documents": "ids"}], "valid": []}
    translator = Translator.load(extend(one_way, tmp_path, kind, 3, "tasks.denoise=none", data=data, **settings))
    scores = [
        translator.candidates([before, TEXTS["en"][0]], "en", ["qab"], documents=True)["qab"][1][0].score
        for before in TEXTS["en"][1:3]
    ]
    assert scores[0] != scores[1]


@pytest.mark.parametrize(
    ("kind", "denoise", "words"),
    [("concatenation", "none", "context_layers=1"), ("domain", "dae", "tasks.denoise=none")],
)
def test_a_pack_is_not_trained_against_a_module_that_the_model_lacks(cli, one_way, tmp_path, kind, denoise, words):
    status, _, message = cli("extend", one_way, pack_config_file(tmp_path, kind, 3), f"tasks.denoise={denoise}")
    assert (status, "needs encoder.qab" in message, words in message) == (2, True, True)
    assert not (tmp_path / "run/data").exists()


def test_an_added_language_is_trained_only_in_the_direction_that_the_hub_has(one_way, tmp_path):
    config = load_run_config(small_config_file(tmp_path, ("qac",)), [f"train.init_from={one_way}", "train.steps=2"])
    child = addition_configs(config, ModelFolder(one_way))["qac"]
    train_plainly(child)
    added = ModelFolder(child.run_dir)
    assert (child.tasks.directions, added.can_generate("qac"), added.can_generate("en")) == (["en:qac"], True, False)
    merge_models([ModelFolder(one_way), added], merged := str(tmp_path / "merged"), {})
    assert Translator.load(merged).translate(TEXTS["en"][:3], "en", "qab") == Translator.load(one_way).translate(
        TEXTS["en"][:3], "en", "qab"
    )
    assert ModelFolder(merged).can_generate("qac")


def test_a_language_that_was_cut_out_merges_back(one_way, tmp_path):
    merge_models([ModelFolder(one_way)], str(tmp_path / "qab"), {}, only=["qab"])
    merge_models([ModelFolder(one_way), ModelFolder(str(tmp_path / "qab"))], merged := str(tmp_path / "merged"), {})
    assert ModelFolder(merged).index.modules == ModelFolder(one_way).index.modules


def test_a_module_that_the_model_lacks_cannot_be_frozen(cli, one_way, tmp_path):
    config = small_config_file(tmp_path, ("qab",))
    status, _, message = cli("train", config, f"train.init_from={one_way}", "train.freeze=['*.en']")
    assert (status, "needs decoder.en" in message, "train.freeze" in message) == (2, True, True)
