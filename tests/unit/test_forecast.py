"""The estimated time and the warnings that `plan` and `train` give before a run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from m2scale.config import load_config
from m2scale.data.prepared import Manifest
from m2scale.errors import UserError
from m2scale.parallel.plan import Plan
from m2scale.parallel.timing import Hardware
from ray_jobs.workflows.forecast import Forecast, duration
from tests.support.runs import small_config_file

RECIPES = Path(__file__).parents[2] / "recipes"
ONE_CORE = ["cluster.device=cpu", "cluster.cpus_per_worker=1"]


@pytest.fixture
def plan(cli):
    def run(config, *overrides):
        status, out, err = cli("plan", config, *ONE_CORE, *overrides, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_the_estimate_follows_the_steps_the_workers_and_the_second_stage(plan, tmp_path):
    def planned(*overrides):
        return plan(RECIPES / "short/multi30k.yaml", f"run_dir={tmp_path}", *overrides)

    seconds = planned()["estimated_seconds"]
    assert seconds == pytest.approx(590, rel=0.3)  # what the recipe was measured to take
    assert planned("train.steps=3000")["estimated_seconds"] == pytest.approx(3 * seconds, rel=0.001)
    assert seconds / 3 < planned("cluster.workers=3")["estimated_seconds"] < seconds / 2
    both = planned("complete_pairs.rounds=1")
    second = both["complete_pairs"]["estimated_seconds"]
    assert second > seconds / 3
    assert both["estimated_seconds"] == pytest.approx(seconds + second, abs=0.2)
    assert ("unmeasured" in both["estimate"], "unmeasured" in planned("cluster.device=cuda")["estimate"]) == (0, 1)


def test_extreme_epochs_and_missing_validation_are_warned_of(cli, plan, tmp_path):
    config = small_config_file(tmp_path)
    cli("prepare", config)
    epochs = plan(config, "train.steps=1000")["tasks"]["en:qaa"]["epochs"]
    few, fine, many = (plan(config, f"train.steps={round(1000 * n / epochs)}")["warnings"] for n in (0.5, 10, 100))
    assert (len(few), fine, len(many)) == (1, [], 1)
    assert all(text in few[0] for text in ("Under one epoch", "en:qaa (0.", "Raise train.steps"))
    assert all(text in many[0] for text in ("Over 60 epochs", "en:qaa (100)", "Lower train.steps"))
    assert "Warning: There is no validation text" in cli("plan", config, "data.valid=[]")[1]

    settings = load_config(str(config), ["train.steps=100"])
    manifest = Manifest.load(settings.run_dir)
    prepared, core = Plan(settings, manifest.coverage, manifest), Hardware(False, 1, "fp32")
    assert Forecast.of(prepared, None, core, 75).seconds == pytest.approx(Forecast.of(prepared, None, core).seconds / 4)


def test_train_announces_the_time_before_it_starts_its_workers(cli, tmp_path, monkeypatch):
    def stop(*_):
        raise UserError("No workers are needed here.")

    monkeypatch.setattr("ray_jobs.workflows.train._run_attempts", stop)
    monkeypatch.setattr("ray_jobs.workflows.train._starts_early", lambda *_: False)
    status, _, err = cli("train", small_config_file(tmp_path), *ONE_CORE, "data.valid=[]", "complete_pairs.rounds=1")
    assert status == 2
    assert re.search(r"(?s)Estimated time: .* to complete the pairs.*1 idle CPU core.*no validation.*No workers", err)


def test_plan_loads_neither_pytorch_nor_ray(tmp_path):
    command = ["-X", "importtime", "-m", "m2scale", "plan", RECIPES / "multi30k.yaml", f"run_dir={tmp_path}"]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Estimated time: " in result.stdout
    assert loaded & {"torch", "ray", "numpy"} == {"numpy"}


def test_a_duration_has_few_digits():
    assert list(map(duration, (45, 590, 40_000, 1_750_000))) == ["45 seconds", "9.8 minutes", "11 hours", "20 days"]
