"""What MLflow's users expect of a run, and what happens when one thing there fails."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import quote

import mlflow
import pytest
from mlflow.exceptions import MlflowException, get_error_code

from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from m2scale.artifacts.card import training_section
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.config import schema
from m2scale.errors import UserError
from m2scale.tracking import delivery
from m2scale.tracking.address import recorded_uri
from m2scale.tracking.tracker import Tracker
from ray_jobs.workflows.job import run_dir_job
from ray_jobs.workflows.run_log import RunLog
from tests.support.jobs import free_port
from tests.support.runs import make_config, small_config_file

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def tracker_for(uri, tmp_path):
    return lambda **settings: Tracker(str(tmp_path / "run"), schema.Tracking(uri=uri, **settings))


def test_each_test_set_keeps_its_own_scores(cli, model, tracker_for, uri, tmp_path):
    run_id, text = tracker_for(experiment="sets").run_id, Path(model).parents[1]
    shutil.copytree(model, tmp_path / "run/model")

    def bleu(stem, *options):
        files = [f"{code}={text}/{stem}.{code}" for code in ("qaa", "en")]
        return json.loads(cli("evaluate", tmp_path / "run", *files, "--beam=1", "--json", *options)[1])[
            "supervised_bleu"
        ]

    tracker = tracker_for(experiment="sets")
    tracker.log_model(model, {"model/valid_loss": 2.5})
    tracker.close("FINISHED")
    first, second, third = bleu("valid"), bleu("test"), bleu("train.en-qaa", "--name=valid")
    metrics = mlflow.MlflowClient(uri).get_run(run_id).data.metrics
    logged = {
        key.removesuffix("supervised_bleu")[:11]: x for key, x in metrics.items() if key.endswith("supervised_bleu")
    }
    assert logged == pytest.approx({"test/": first, "test/test/": second, "test/valid-": third})
    client = mlflow.MlflowClient(uri)
    (logged_model,) = client.search_logged_models([client.get_run(run_id).info.experiment_id])
    assert {metric.key: metric.value for metric in logged_model.metrics} == metrics
    assert (metrics["model/valid_loss"], logged_model.params["languages"]) == (2.5, "en, qaa, qab")
    for options, expected in (([], first), (["--test-set=valid"], first), (["--test-set=test"], second)):
        (run,) = json.loads(cli("compare", "--tracking-uri", uri, "--experiment=sets", "--json", *options)[1])["runs"]
        assert run["scores"]["supervised"] == pytest.approx(expected)
        low, high = run["intervals"]["supervised"]
        assert low <= expected <= high
        assert low < high


def test_a_model_is_registered_once_with_pinned_requirements_that_suffice(model, tracker_for, uri, tmp_path):
    tracker = tracker_for(register="news")
    for _ in range(2):
        tracker.log_model(model)
    tracker.close("FINISHED")
    assert len(mlflow.MlflowClient(uri).search_model_versions("name = 'news'")) == 1
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/another.db")  # registering made its store MLflow's default
    config = load_run_config(small_config_file(tmp_path), [f"tracking.uri={uri}", "train.init_from=models:/news/1"])
    fetched = ModelFolder(config.train.init_from, uri)
    assert fetched.digest == ModelFolder(model).digest
    pins = dict(
        line.split("==") for line in Path(fetched.location, "../../requirements.txt").resolve().read_text().split()
    )
    unneeded = [
        "ray",
        "deepspeed",
        "fastapi",
        "matplotlib",
        "sklearn",
        "scipy",
        "sacrebleu",
        "py3langid",
        "typer",
        "psutil",
    ]
    assert "torch" in pins
    assert not {*pins} & {*unneeded, "scikit-learn", "boto3"}
    script = f"import sys; sys.modules.update(dict.fromkeys({unneeded})); from m2scale.pyfunc import Translator; "
    subprocess.run(
        [sys.executable, "-c", script + f"Translator.load('{model}').translate(['a'], 'en', 'qaa')"], check=True
    )


def test_training_on_reports_the_size_of_the_vocabularies_that_it_kept(model, uri, tmp_path):
    settings = [f"run_dir={tmp_path}", f"tracking.uri={uri}", f"train.init_from={model}", "vocab.size=8000"]
    preparation = Preparation(config := load_run_config(f"{Path(model).parents[1]}/config.yaml", settings))
    manifest = preparation.run()
    report = write_report(preparation, manifest)
    run_log = RunLog(config, False, partial(Tracker, config.run_dir), show=print)
    run_log.begin(config, manifest, report)
    run_log.tracker.close("FINISHED")
    logged = mlflow.MlflowClient(uri).get_run(run_log.tracker.run_id).data.params["vocab.size"]
    base = ModelFolder(model)
    largest = max(len(base.vocabulary(code)) for code in base.languages)
    assert (int(logged), "size: 8000" in training_section(config, report, {})) == (largest, False)


@pytest.mark.parametrize("status", [401, 403, 413])
def test_an_entry_that_the_server_will_never_take_blocks_nothing(status, monkeypatch):
    def refused():
        raise MlflowException("refused", get_error_code(status))

    monkeypatch.setattr(delivery, "_RETRY_SECONDS", 0)
    queue, arrived = delivery.Delivery(probe=(lambda: None) if status == 413 else refused), []
    queue.add("plan.json", refused)
    queue.add("some metrics", lambda: arrived.append("loss"))
    assert (queue.drain(timeout=0.5), arrived) == (True, ["loss"])


def test_artifacts_that_cannot_be_written_are_named_and_block_nothing(model, tracker_for, uri, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(delivery.log, "warning", lambda text, *values, **_: warnings.append(text % values))
    monkeypatch.setattr(delivery, "_RETRY_SECONDS", 0.01)
    (tmp_path / "a file").touch()
    client = mlflow.MlflowClient(uri)
    experiment = client.create_experiment("blocked", f"{tmp_path}/a file/artifacts")
    tracker = tracker_for(experiment="blocked")
    tracker.log_json("plan.json", {})
    tracker._delivery.add("the weather", lambda: 1 / 0)  # fails in no known way, while the store answers
    for _ in range(2):
        tracker.log_model(model)
    tracker.log_metrics({"loss": 1.0}, 1, 0.0)
    tracker.close("FINISHED")
    run = client.get_run(tracker.run_id)
    assert (run.info.status, run.data.metrics) == ("FINISHED", {"loss": 1})
    assert {text.split(":")[0].removeprefix("MLflow did not take ") for text in warnings} == {
        "plan.json",
        "the weather",
        "the model",
    }
    assert len(client.search_logged_models([experiment])) == 1


def test_a_deleted_experiment_and_a_missing_driver_are_named(tracker_for, uri, tmp_path):
    client = mlflow.MlflowClient(uri)
    client.delete_experiment(client.create_experiment("gone"))
    with pytest.raises(UserError, match="'gone' was deleted"):
        tracker_for(experiment="gone")
    with pytest.raises(UserError, match="driver"):
        Tracker(str(tmp_path), schema.Tracking(uri=f"mssql+pymssql://127.0.0.1:{free_port()}/runs"))


def test_a_password_reaches_no_message(cli, tmp_path):
    secret = f"http://ann:hunter2@127.0.0.1:{free_port()}"
    for arguments in (
        ["train", small_config_file(tmp_path), f"tracking.uri={secret}"],
        ["compare", "--tracking-uri", secret],
    ):
        status, _, err = cli(*arguments)
        assert (status, "hunter2" in err, "ann:***@" in err) == (2, False, True)


def test_scores_for_a_store_with_a_password_need_it_again_and_say_so(cli, model, tmp_path, monkeypatch):
    note = {"mlflow_run_id": "1", "tracking_uri": "http://ann:***@127.0.0.1:1"}
    shutil.copytree(model, tmp_path / "model")
    (tmp_path / "run.json").write_text(json.dumps(note))
    arguments = ["--config", Path(model).parents[1] / "config.yaml", "--directions=qaa:en", "--beam=1"]
    assert "Set MLFLOW_TRACKING_URI" in cli("evaluate", tmp_path, *arguments)[2]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://ann:hunter2@127.0.0.1:1")
    assert recorded_uri(note) == "http://ann:hunter2@127.0.0.1:1"


def test_an_interrupt_is_killed_and_the_store_is_in_its_own_odd_folder(tmp_path):
    config = make_config(folder := tmp_path / "100%41 sure?")

    def interrupted():
        with run_dir_job(config) as job:
            job.open_run(config.tracking)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert list(tmp_path.iterdir()) == [folder]
    (run,) = mlflow.MlflowClient(f"sqlite:///{quote(str(folder))}/mlflow.db").search_runs(["1"])
    assert (run.info.status, "m2scale.version" in run.data.tags) == ("KILLED", True)
