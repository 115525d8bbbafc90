"""A run is refused when the model that it started from has other weights."""

import functools

import pytest

from m2scale import UserError
from m2scale.artifacts.model_folder import ModelFolder, write_tensors
from m2scale.artifacts.run_config import load_extension_config
from m2scale.model.keys import BRIDGE
from tests.support.runs import run_to_end, train_plainly
from tests.support.stored import copy_of_format_2

pytestmark = [pytest.mark.integration, pytest.mark.needs_kind("concatenation")]


def change_bridge(location):
    model = ModelFolder(str(location))
    weights = {name: tensor + 0.01 for name, tensor in model.weights(BRIDGE).items()}
    model.index.modules["bridge"] = write_tensors(model.location, "modules/bridge", weights)
    model.index.publish(model.location)


def extend(stored, steps, base="run", **options):
    config = load_extension_config(str(stored / base), str(stored / "documents.yaml"), [f"train.steps={steps}"])
    return train_plainly(config, **options)[0]


@pytest.mark.parametrize("recorded", [True, False], ids=["a new checkpoint", "one of format 2"])
def test_a_pack_does_not_resume_against_other_weights(tmp_path, recorded):
    stored = copy_of_format_2(tmp_path)
    if recorded:
        extend(stored, 26)
    change_bridge(stored / "run")
    with pytest.raises(UserError, match="not the model that this run started from: bridge changed"):
        extend(stored, 27)


def change_then_save(base, worker):
    from m2scale.training.save import save_model

    run_to_end(worker)
    change_bridge(base)
    save_model(worker)


def test_a_pack_is_not_published_on_weights_that_changed_while_it_trained(tmp_path):
    stored = copy_of_format_2(tmp_path)
    with pytest.raises(UserError, match="bridge changed"):
        extend(stored, 26, body=functools.partial(change_then_save, stored / "run"))


def test_the_same_weights_may_move_and_lose_their_word_lists(cli, tmp_path):
    stored = copy_of_format_2(tmp_path)
    extend(stored, 26)
    assert cli("merge", stored / "run", "--no-word-lists", "--out", stored / "moved")[0] == 0
    assert extend(stored, 27, base="moved")[0].step == 26
