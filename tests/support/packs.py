"""Decoder packs that write qab, for a model of the generated languages."""

import pytest

from data_tools.toy_languages import write_corpora
from m2scale.artifacts.run_config import load_extension_config
from tests.support.runs import SMALL, train_plainly, write_config


def with_kind(case, *kinds):
    """A test's parameter, which is skipped unless these kinds of pack are installed."""
    return pytest.param(case, marks=pytest.mark.needs_kind(*kinds))


def pack_config_file(folder, kind, steps, data=None, **pack):
    settings = {
        "data": data or write_corpora(folder, ["qab"], 3000) | {"valid": []},
        "vocab": {},
        "tasks": {"directions": ["en:qab"], "denoise_hub": False, "stand_ins": 0},
        "model": {"pack": {"name": kind, "kind": kind} | pack},
        "train": SMALL["train"] | {"steps": steps, "batch_tokens": 300, "schedule": "linear", "log_every": 50},
    }
    return write_config(folder, SMALL | settings)


def extend(model, folder, kind, steps, *overrides, workers=1, **pack):
    config = load_extension_config(model, pack_config_file(folder, kind, steps, **pack), overrides)
    train_plainly(config, workers)
    return config.run_dir


def simultaneous_states(translator, lines, source, target, wait):
    """Each line's words, with the delay at which each was written."""
    return [text.state for text in translator.translate(lines, source, target, wait=wait)]
