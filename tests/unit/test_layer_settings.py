"""Rotary positions and QK normalisation: in training, in search, in an export, and in what is stored."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale import Translator, UserError
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.data.sentences import Sentences
from m2scale.export.folder import export_model
from m2scale.export.runtime import ExportedModel
from m2scale.inference.loaded import LoadedModel
from m2scale.kernels import compiler, portable
from m2scale.model.rotary import rotations_between
from m2scale.search.beam import Search
from m2scale.training.gradients import accumulate_gradients
from tests.packaging.test_stored_formats import STORED
from tests.support import reference
from tests.support.runs import make_config, small_config_file
from tests.unit.test_decoding import plain_beam_search
from tests.unit.test_export import LINES, exported_lines
from tests.unit.test_model import gradients, network_of, random_batches, settings, shape_with

CPU = torch.device("cpu")
VARIANTS = [{"rotary": True, "qk_norm": True}, {"rotary": True, "qk_norm": False}, {"rotary": False, "qk_norm": True}]


@pytest.fixture(params=VARIANTS, ids=["both", "rotary", "qk_norm"])
def changed_model(request, tmp_path):
    """A stored model's weights in other layers. Neither setting has parameters, so they fit."""
    stored, folder = ModelFolder(str(STORED / "run/model")), str(tmp_path / "model")
    stored.copy_to(folder)
    stored.index.model_copy(update={"shape": stored.index.shape.model_copy(update=request.param)}).publish(folder)
    return ModelFolder(folder)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_the_loss_and_gradients_equal_the_plain_models(monkeypatch, compiled, variant):
    if not compiled:
        monkeypatch.setattr(compiler, "library", lambda: None)
    batches = random_batches([("to", "train"), ("train", "to"), ("to", "keys")])
    ours, plain = (network_of(shape_with("sel", **variant)) for _ in range(2))
    losses = accumulate_gradients(ours, batches, settings(70), scale=0.01)
    expected = torch.stack([reference.summed_loss(plain, batch, 0.1) for batch in batches])
    (expected.sum() * 0.01).backward()
    torch.testing.assert_close(torch.stack([parts["translation"] for parts in losses]), expected)
    torch.testing.assert_close(gradients(ours), gradients(plain), rtol=1e-3, atol=1e-5)


@given(distance=st.integers(0, 300), shift=st.integers(1, 8000), pairs=st.integers(1, 32))
def test_a_rotated_query_and_key_score_by_their_distance_alone(distance, shift, pairs):
    q, k = torch.randn(2, 1, 2 * pairs, generator=torch.Generator().manual_seed(0))

    def at(position, x):
        return portable.norm_rotate(
            x, 2 * pairs, 2 * pairs, 0.0, rotations_between(position, position + 1, 2 * pairs, CPU)
        )

    torch.testing.assert_close(at(shift + distance, q) @ at(shift, k).T, at(distance, q) @ k.T)


def test_search_with_a_cache_equals_search_without_one(changed_model):
    loaded = LoadedModel(changed_model, "cpu", "fp32", 4)
    rows, limits = [loaded.vocabulary("qaa").encode(line) for line in LINES[:3]], np.array([12, 2, 9])
    (memory,) = loaded.network("qaa").encode(["qaa"], [Sentences.of(rows)])
    for found, row, limit in zip(loaded.generator("en").generate(memory, limits, Search(3)), rows, limits, strict=True):
        scores, paths = zip(*plain_beam_search(loaded, row, limit, 3), strict=True)
        assert [hypothesis.tokens for hypothesis in found] == list(paths)
        assert [hypothesis.score for hypothesis in found] == pytest.approx(scores, abs=1e-4)


@pytest.mark.integration
def test_an_export_translates_and_scores_as_the_model_does(changed_model, tmp_path):
    export_model(changed_model, ["en", "qaa"], "fp32", str(out := tmp_path / "export"))
    assert exported_lines(out, "qaa", "en") == Translator.load(changed_model.location).translate(LINES, "qaa", "en")
    sources, targets = [[20, 21, 22, 23], [24]], [[25, 26], list(range(30, 50))]
    expected = reference.logits(reference.network_of(changed_model), "qaa", "en", sources, targets).log_softmax(2)
    for number, found in enumerate(ExportedModel(out).log_probs(sources, targets, "qaa", "en")):
        assert found == pytest.approx(expected[range(len(found)), number, targets[number]].tolist(), abs=1e-3)


@pytest.mark.parametrize("key", ["model.rotary", "model.qk_norm"])
def test_a_run_from_before_the_settings_cannot_resume_in_other_layers(tmp_path, key):
    config = load_run_config(str(shutil.copytree(STORED, tmp_path / "copy") / "config.yaml"), [f"{key}=true"])
    with pytest.raises(UserError, match=rf"{key} \(was False, now True\)"):
        Checkpoints(config.run_dir).newest().require_compatible(config)


def test_rotary_positions_refuse_heads_of_odd_width(tmp_path):
    with pytest.raises(UserError, match="width / heads to be even"):
        make_config(tmp_path, "model={width: 30, heads: 2, rotary: true}")


def layers_of(config):
    return config.model.rotary, config.model.qk_norm


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], (True, True)),
        (["method=flexible"], (True, True)),
        (["model=null"], (True, True)),
        (["model.qk_norm=false"], (True, False)),
        (["model.width=30"], (False, True)),
        (["method=fixed"], (False, False)),
        (["method=published"], (False, False)),
        (["method=published", "model.rotary=true"], (True, False)),
    ],
    ids=str,
)
def test_a_new_runs_layers_follow_its_method(tmp_path, overrides, expected):
    assert layers_of(load_run_config(small_config_file(tmp_path), overrides)) == expected


@pytest.mark.parametrize("overrides", [[], ["method=flexible"], ["run_dir=new", "train.init_from=run"]], ids=str)
def test_a_stored_run_and_its_model_keep_their_layers(tmp_path, monkeypatch, overrides):
    monkeypatch.chdir(shutil.copytree(STORED.with_name("format-2"), tmp_path / "copy"))
    config = load_run_config("config.yaml", [*overrides, "model.preset=tiny"])
    assert (config.method, layers_of(config)) == ("flexible", (False, False))


def test_training_on_from_a_model_takes_its_layers(changed_model, tmp_path):
    config = load_run_config(
        str(STORED / "config.yaml"), [f"run_dir={tmp_path}/new", f"train.init_from={tmp_path}/model"]
    )
    assert layers_of(config) == (changed_model.model_config.rotary, changed_model.model_config.qk_norm)
