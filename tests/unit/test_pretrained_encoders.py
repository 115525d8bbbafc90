"""Hugging Face encoders: which kinds load, which version is used, and what their loading tells the hub."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from packaging.requirements import Requirement
from safetensors.torch import load_file, save_file

import m2scale
from data_tools.prepare.pipeline import Preparation
from m2scale import UserError
from m2scale.artifacts.run_config import load_extension_config
from m2scale.media.features import FeatureKind, Features
from tests.support.hub import NAME, local_hub
from tests.support.media import chords, save_vision_transformer, save_whisper, write_speech
from tests.support.packs import pack_config_file

pytestmark = pytest.mark.integration

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
TOWERS = {"text_config": SIZES | {"hidden_size": 8, "vocab_size": 8}, "vision_config": VISION}
PICTURE_MODELS = {
    "vit-mae": lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VISION)),
    "clip": lambda: hf.CLIPModel(hf.CLIPConfig(**TOWERS)),
    "siglip": lambda: hf.SiglipModel(hf.SiglipConfig(**TOWERS)),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with local_hub(tmp_path / "cache", monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize("family", PICTURE_MODELS)
def test_a_picture_encoder_keeps_each_patch_in_its_cell(family, tmp_path):
    torch.manual_seed(0)
    PICTURE_MODELS[family]().save_pretrained(tmp_path)
    hf.BitImageProcessor().save_pretrained(tmp_path)
    kind, grey = FeatureKind("picture", f"hf:{tmp_path}", 64), np.full((64, 64, 3), 0.5, np.float32)
    marked = grey.copy()
    marked[16:32, 32:48] = 1, 0, 0  # the seventh cell
    first, again, second = (each.astype(float) for each in Features(kind, "cpu").of([grey, grey, marked]))
    assert first.shape == (17, kind.width()) == (17, 16)
    assert np.allclose(first, again, atol=2e-3)
    assert np.abs(first - second)[1:].sum(1).argmax() == 6


def test_the_oldest_transformers_allowed_has_whisper_layers_that_return_a_tensor():
    project = tomllib.loads((Path(m2scale.__file__).parent.parent / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["optional-dependencies"]["media"])
    (allowed,) = (each.specifier for each in wanted if each.name == "transformers")
    assert not list(allowed.filter(["5.0.0", "5.3.0"]))


def change_weights(folder, change):
    file = folder / "model.safetensors"
    save_file({key: value for each in load_file(file).items() for key, value in change(*each)}, file, {"format": "pt"})


def test_an_encoder_that_lacks_weights_is_refused_unless_they_are_unused(tmp_path):
    whole, part = (save_whisper(tmp_path / name) for name in ("encoder only", "no convolution"))
    change_weights(tmp_path / "encoder only", lambda key, value: [(key, value)] * key.startswith("encoder."))
    change_weights(tmp_path / "no convolution", lambda key, value: [(key, value)] * ("conv1" not in key))
    assert Features(FeatureKind("speech", whole, 0), "cpu").of([chords("dog", 0)])[0].shape[1] == 64
    with pytest.raises(UserError, match=r"lacks the weights encoder\.conv1"):
        Features(FeatureKind("speech", part, 0), "cpu")


def speech_pack(model, folder, encoder):
    data = {"train": [{"file": "train.tsv", "languages": ["en-speech", "en"]}]}
    file = pack_config_file(folder, "speech", 1, data, name="en-speech", transcript="en", encoder=encoder)
    return load_extension_config(model, file, ["tasks.directions=hub"])


@pytest.mark.needs_kind("speech")
def test_a_changed_encoder_folder_gives_new_features_and_is_refused_by_the_old_pack(model, tmp_path):
    write_speech(tmp_path, "train", 4, seed=3)
    before = speech_pack(model, tmp_path, encoder := save_whisper(tmp_path / "encoder"))
    old = Preparation(before).run().fingerprints()
    (tmp_path / "encoder/README.md").write_text("A model card is no part of the model.")
    assert speech_pack(model, tmp_path, encoder) == before
    change_weights(tmp_path / "encoder", lambda key, value: [(key, value + 0.1)])
    assert Preparation(speech_pack(model, tmp_path, encoder)).run().fingerprints() != old
    with pytest.raises(UserError, match="has changed since the pack was trained"):
        Features(FeatureKind.of(before.model.pack), "cpu")


@pytest.mark.needs_kind("speech")
def test_a_pack_keeps_the_hub_commit_that_it_was_trained_with(model, tmp_path, hub):
    write_speech(tmp_path, "train", 1, seed=3)
    folder, clip = save_whisper(tmp_path / "encoder"), [chords("old dog", 0)]
    (expected,) = Features(FeatureKind("speech", folder, 0), "cpu").of(clip)
    commit = hub.push(tmp_path / "encoder")
    pack = speech_pack(model, tmp_path, NAME).model.pack
    change_weights(tmp_path / "encoder", lambda key, value: [(key, value + 0.1)])
    hub.push(tmp_path / "encoder")
    assert np.array_equal(Features(FeatureKind.of(pack), "cpu").of(clip)[0], expected)
    assert pack.encoder_revision == commit


@pytest.fixture
def library_defaults(monkeypatch):
    """As for a user who has set none of the libraries' variables."""
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "DISABLE_SAFE" not in k})
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", False)


def test_loading_a_bin_checkpoint_starts_no_conversion(tmp_path, hub, library_defaults, monkeypatch):
    conversions = []
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda name, **_: conversions.append(name))
    save_vision_transformer(folder := tmp_path / "encoder")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    hub.push(folder)
    Features(FeatureKind("picture", NAME, 56), "cpu")
    assert any(path.endswith(".bin") for path, _ in hub.requests)
    assert conversions == []


def test_the_hub_gets_no_telemetry(tmp_path, hub, library_defaults):
    save_vision_transformer(tmp_path / "encoder")
    hub.push(tmp_path / "encoder")
    Features(FeatureKind("picture", NAME, 70), "cpu")
    assert any("telemetry/off" in agent for _, agent in hub.requests)
    assert all("someone/model" in path for path, _ in hub.requests)
