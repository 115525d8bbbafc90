import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from m2scale.evaluation.ranking import rank
from m2scale.tracking.queries import read_runs
from m2scale.tracking.tracker import Tracker
from m2scale.training.events import Record, Samples
from m2scale.training.journal import write_journal
from ray_jobs.workflows.run_log import RunLog
from tests.support.runs import make_config, make_plan
from tests.support.stored import FORMAT_2

pytestmark = pytest.mark.integration

REPORT = {"corpora": [], "directions": {"pt-BR:zh_Hant": {"rows": 5}}, "languages": {}, "warnings": []}


def record(step):
    return Record(
        step=step, time=time.time(), metrics={"loss": 1 / step, "loss/pt-BR:zh_Hant": 1, "tokens_per_second": 9}
    )


def attempt(config, resuming, steps):
    """Returns the run's id and the steps of its loss curve."""
    log = RunLog(config, resuming, partial(Tracker, config.run_dir), show=lambda event: None)
    log.begin(config, make_plan(config).manifest, REPORT)
    for step in steps:
        log.on_event(record(step))
    log.tracker.close("KILLED")
    history = log.tracker._client.get_metric_history(log.tracker.run_id, "loss/pt-BR.zh_Hant")
    return log.tracker.run_id, sorted(point.step for point in history)


def test_a_run_has_each_step_once_and_other_settings_make_another_run(tmp_path):
    config = make_config(tmp_path)
    first, _ = attempt(config, False, [1, 2])
    assert attempt(config, False, [1, 2, 3]) == (first, [1, 2, 3])

    write_journal(config.run_dir, 5, list(map(record, range(1, 6))))  # saved, but the driver died before sending it
    longer = make_config(tmp_path, "train.steps=99", "cluster.workers=2")
    assert attempt(longer, True, [6]) == (first, [1, 2, 3, 4, 5, 6])

    second, steps = attempt(make_config(tmp_path, "train.learning_rate=0.5"), False, [1])
    assert (second != first, steps) == (True, [1])


def open_run(config):
    return Tracker(config.run_dir, config.tracking).run_id


def test_jobs_that_start_together_share_one_new_sqlite_store(tmp_path):
    configs = [make_config(tmp_path, f"run_dir={tmp_path}/run-{number}") for number in range(3)]
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        ids = set(pool.map(open_run, configs))
    assert {run["id"] for run in read_runs(f"sqlite:///{tmp_path}/mlflow.db", None)} == ids
    assert len(ids) == 3


_LIBRARIES_USED = """
import builtins, sys
used, real_import = set(), builtins.__import__

def noting(name, scope=None, *rest, **named):
    if (scope or {}).get("__name__", "").startswith("m2scale"):
        used.add(name.partition(".")[0])
    return real_import(name, scope, *rest, **named)

builtins.__import__ = noting
from m2scale.pyfunc import _load_pyfunc
_load_pyfunc(sys.argv[1])._translator.translate(["Twelve, 1,500 and $3. On <b>2024-01-15</b>!"], "en", "qaa")
print(*used - set(sys.stdlib_module_names) - {"m2scale", "ds_configs"})
"""


def test_a_logged_model_requires_every_library_that_translating_imports():
    from m2scale.tracking.models import _REQUIREMENTS

    used = subprocess.check_output([sys.executable, "-c", _LIBRARIES_USED, FORMAT_2 / "run"], text=True).split()
    assert {"torch", "babel"} < set(used)
    assert set(used) <= {name.partition(".")[0].replace("-", "_") for name in _REQUIREMENTS.split()}


def begun(config):
    log = RunLog(config, False, partial(Tracker, config.run_dir), show=lambda event: None)
    log.begin(config, make_plan(config).manifest, REPORT)
    return log


def test_changed_settings_and_the_latest_warning_reach_mlflow_and_compare(tmp_path):
    def validated(log, step, gain):
        metrics = {"valid_loss": 4, "valid_loss/en:qaa": 4, "valid_source_gain/en:qaa": gain, "tokens_per_second": 1}
        log.on_event(Record(step=step, time=time.time(), metrics=metrics))
        log.tracker.close("FINISHED")
        (run,) = read_runs(log.tracker.uri, None)
        return log.tracker._client.get_run(log.tracker.run_id).data, run["settings"]["train.steps"], rank([run])[0]

    data, steps, ranked = validated(begun(make_config(tmp_path, "train.steps=100")), 100, gain=0)
    assert (data.params["train.steps"], steps, "hardly uses its source" in ranked.warning) == ("100", "100", True)
    assert json.loads(data.params["data.train"])[0] == {"files": {"en": "train.en-qaa.en", "qaa": "train.en-qaa.qaa"}}
    data, steps, ranked = validated(begun(make_config(tmp_path, "train.steps=200")), 200, gain=2)
    assert (data.params["train.steps"], data.tags["resumed_with.train.steps"]) == ("100", "200")
    assert (steps, ranked.warning) == ("200", None)


def test_samples_of_training_text_are_logged_only_on_request(tmp_path):
    def is_logged(name, *overrides):
        log = begun(make_config(tmp_path, f"run_dir={tmp_path / name}", f"data.prepared={tmp_path}/data", *overrides))
        log.on_event(Samples(1, {"en:qaa": [{"source": "a secret"}]}))
        log.tracker.close("FINISHED")
        return bool(log.tracker._client.list_artifacts(log.tracker.run_id, "samples"))

    held_out = "data.valid=[]", "data.hold_out=10"
    sliced = "data.valid=[{files: {en: train.en-qaa.en, qaa: train.en-qaa.qaa}, lines: '::20'}]"
    assert (is_logged("own"), is_logged("asked", *held_out, "tracking.log_text=true")) == (True, True)
    assert (is_logged("held-out", *held_out), is_logged("sliced", sliced)) == (False, False)
