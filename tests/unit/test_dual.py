"""Dual learning's REINFORCE term by itself, without the likelihood loss that it is trained beside."""

import numpy as np
import pytest
import torch

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.model.keys import all_modules
from m2scale.model.network import Network
from m2scale.model.specs import build_module
from m2scale.tasks.task import Batch, ForwardPass, Task
from m2scale.tasks.terms.dual import Dual

SENTENCE, SAMPLES = Sentences.of([[4, 5, 6]] * 2), Sentences.of([[7, 8], [9, 10]])


def after_a_step(reconstruction_losses, fluency):
    """How much likelier the first sample becomes than the second, and the modules that got a gradient."""
    model_config = schema.Model.model_validate({"preset": "tiny", "width": 32, "heads": 2, "dropout": 0})
    keys = all_modules(["en", "de"], model_config)
    network = Network(model_config, {key: build_module(key, model_config, {"en": 12, "de": 12}) for key in keys})

    def lead():
        first, second = network.loss("de", SAMPLES, network.encode(["en"], [SENTENCE])[0]).losses.tolist()
        return second - first

    before, batch = lead(), Batch(Task("de", "en", "online"), SAMPLES, SENTENCE, rewards=np.array(fluency))
    forward = ForwardPass(
        network, None, network.encode(["en"], [SENTENCE])[0], None, torch.tensor(reconstruction_losses)
    )
    Dual(with_language_model=True).loss(batch, forward).backward()
    moved = set()
    for key, module in network.modules.items():
        for parameter in module.parameters():
            if parameter.grad is not None and parameter.grad.any():
                parameter.data -= 1e-3 * parameter.grad
                moved.add(str(key))
    return lead() - before, moved


@pytest.mark.parametrize(
    ("losses", "fluency", "sign"),
    [([1.0, 3.0], [0, 0], 1), ([3.0, 1.0], [0, 0], -1), ([2.0, 2.0], [-1, -0.5], -1), ([3.0, 1.0], [0, -1], 1)],
    ids=["the first reconstructs better", "the second does", "the second is more fluent", "fluency outweighs"],
)
def test_the_sample_with_the_higher_reward_gains_and_only_the_forward_direction_learns(losses, fluency, sign):
    gain, moved = after_a_step(losses, fluency)
    assert sign * gain > 0.01
    assert moved == {"embedding.en", "encoder.en", "bridge", "embedding.de", "decoder.de"}


def test_equal_rewards_teach_nothing_however_large():
    assert after_a_step([9.0, 9.0], [-2, -2]) == (0, set())


def test_an_advantage_is_clipped():
    assert after_a_step([0.0, 800.0], [0, 0])[0] == pytest.approx(after_a_step([0.0, 8.0], [0, 0])[0])
