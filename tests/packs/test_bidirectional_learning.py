"""Each decoder learns to write qab from English, and then does so from qaa, which has another word order."""

import functools

import numpy as np
import pytest
import torch

from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.model.keys import ModuleKey
from m2scale.search.beam import Search
from tests.support.decoders import TEXTS, bleu, scores
from tests.support.packs import extend

STEPS = {"reversed": 200, "reranked": 200, "agreement": 150, "asynchronous": 150, "synchronous": 300}


@pytest.fixture(scope="module")
def extended(fluent_model, tmp_path_factory):
    return functools.cache(lambda kind: extend(fluent_model, tmp_path_factory.mktemp(kind), kind, STEPS[kind]))


@pytest.mark.parametrize("kind", STEPS)
def test_a_decoder_learns_zero_shot_too(extended, kind):
    supervised, zero_shot = scores(extended(kind), decoder=kind)
    assert supervised > 85
    assert zero_shot > 75


@pytest.mark.parametrize("kind", ["agreement", "asynchronous", "synchronous"])
@torch.inference_mode()
def test_the_half_that_writes_from_the_right_has_learnt_too(extended, kind):
    """The other half starts as the ordinary decoder, and would score well with no training at all."""
    model = Translator.load(extended(kind)).router.model.view(decoder=kind)
    memory, generator = (
        model.memory(list(map(model.vocabulary("en").encode, TEXTS["en"])), "en"),
        model.generator("qab"),
    )
    arguments = memory, np.full(60, 12), Search(1), generator.embeddings
    decoder = generator.decoder
    found = decoder._search(*arguments)[1::2] if kind == "synchronous" else decoder.backwards.generate(*arguments)
    assert bleu([model.vocabulary("qab").decode(best.tokens[::-1]) for best, *_ in found]) > 60


@pytest.mark.parametrize("kind", ["agreement", "asynchronous"])
def test_the_half_that_writes_from_the_right_starts_as_the_models_reversed_pack(extended, kind, tmp_path):
    model = ModelFolder(extend(extended("reversed"), tmp_path, kind, 1, "train.learning_rate=1e-9"))
    ours, theirs = (model.with_pack(name).weights(ModuleKey("decoder", "qab", name)) for name in (kind, "reversed"))
    for name, weight in theirs.items():
        torch.testing.assert_close(ours[name.replace("stack.", "backwards.")], weight)
    assert not torch.allclose(ours[name], weight)
