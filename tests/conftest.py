import fcntl
import os
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from m2scale.pack_kind import find_kind
from tests.support.runs import make_config, train_plainly

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):  # tests never touch the user's own cluster or server
    os.environ.pop(name, None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_runtest_setup(item):
    if missing := [kind for mark in item.iter_markers("needs_kind") for kind in mark.args if not find_kind(kind)]:
        pytest.skip(f"packs of kind {missing[0]} are not installed")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A barely trained model of en, qaa and qab: enough to have preferences, and to end its sentences."""
    config = make_config(tmp_path_factory.mktemp("model"), "train.steps=150", "train.batch_tokens=250")
    train_plainly(config)
    return f"{config.run_dir}/model"


@pytest.fixture(scope="session")
def fluent_model(tmp_path_factory):
    """One that translates the same languages mostly right. It takes minutes, so pytest's workers share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "fluent"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "run/model/model.json").exists():
            train = "train={steps: 700, batch_tokens: 300, schedule: linear, warmup_steps: 30}"
            train_plainly(make_config(folder, train, "model={width: 64, dropout: 0}", pairs=3000))
    return f"{folder}/run/model"


@pytest.fixture(scope="session")
def imported(tmp_path_factory):
    """Gives a family's tiny Hugging Face model, and its import."""
    from tests.support.teachers import write_import

    return cache(lambda family: write_import(family, tmp_path_factory.mktemp("import")))


@pytest.fixture
def cli(capsysbinary):
    """Runs a command in this process, and returns its exit status, stdout and stderr."""
    from m2scale.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        out, err = capsysbinary.readouterr()
        return ending.value.code, out.decode(), err.decode()

    return run
