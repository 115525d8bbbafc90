"""Jobs on a real Ray head, submitted as a user would."""

import json
import re
import sys

import mlflow
import pandas as pd
import pytest

from data_tools.prepare.pipeline import Preparation
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.config import load_config
from m2scale.data.prepared import Manifest
from tests.support.jobs import PRINT_NICENESS, last_json, logged_steps, ray_head
from tests.support.privacy import leaks_in, plant
from tests.support.runs import small_config_file


@pytest.fixture(scope="module")
def ray_job():
    # Ray's GPUs are only numbers that it schedules by, so they need no hardware.
    with ray_head("--num-cpus=4", "--num-gpus=2", '--resources={"accelerator_type:L4": 1}') as run:
        yield run


@pytest.fixture
def submit(ray_job, tmp_path):
    small_config_file(tmp_path / "project")

    def submit(job, *arguments, name=()):
        entry = ["python", "-m", f"ray_jobs.{job}", "config.yaml", *arguments]
        return ray_job("submit", *name, "--working-dir", ".", "--", *entry, cwd=tmp_path / "project")

    return submit


def outputs(tmp_path):
    return [f"run_dir={tmp_path}/run", f"tracking.uri=sqlite:///{tmp_path}/mlflow.db"]


def test_a_submitted_job_trains_and_its_model_translates_from_mlflow(submit, cli, tmp_path, monkeypatch):
    settings = [
        "cluster.workers=2",
        "train.steps=12",
        "train={profile: true, bleu_sentences: 5}",
        "tracking.tags.team=mt",
    ]
    plant(tmp_path / "project")
    output = submit("train", *outputs(tmp_path), *settings, "--json", name=["--submission-id=first"]).finish()
    assert re.search(
        "(?s)Joining.*Cleaning.*vocabularies.*Encoding.*Starting 2 workers.*BLEU.*Sending the model", output
    )
    result = last_json(output)
    assert (result["steps"], result["model"]) == (12, f"{tmp_path}/run/model")

    uri, run_id = f"sqlite:///{tmp_path}/mlflow.db", result["mlflow_run_id"]
    assert logged_steps(uri) == ("FINISHED", list(range(1, 13)))
    client = mlflow.MlflowClient(uri)
    run = client.get_run(run_id).data
    assert (run.params["model.width"], run.params["train.steps"], run.tags["team"]) == ("32", "12", "mt")
    assert run.metrics["loss"] == pytest.approx(result["loss"])
    assert {"loss/en.qaa", "loss/qab.qab", "valid_loss/qab.en", "data/corpus.0.kept", "peak_memory_mb/worker-1"} < set(
        run.metrics
    )
    assert {"loss/translation", "loss/denoising", "loss/alignment"} < set(run.metrics)
    assert {"gradient_norm/bridge", "system/cpu_utilization_percentage"} < set(run.metrics)
    assert (run.tags["ray.job_id"], len(client.get_run(run_id).inputs.dataset_inputs)) == ("first", 3)
    assert {"plan.json", "config", "data", "nodes", "profile"} <= {item.path for item in client.list_artifacts(run_id)}
    assert cli("export", result["model"], "--out", tmp_path / "export")[0] == 0
    assert leaks_in(tmp_path / "run/data/text")
    assert leaks_in(result["model"], *(tmp_path / name for name in ("export", "mlartifacts", "mlflow.db"))) == []

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    mlflow.set_tracking_uri(uri)
    lines = generate(3, seed=5)["qaa"]
    expected = Translator.load(result["model"]).translate(lines, "qaa", "qab")
    mlflow.register_model(f"runs:/{run_id}/model", "generated")
    for name in (f"runs:/{run_id}/model", "models:/generated/1"):
        assert Translator.load(name).translate(lines, "qaa", "qab") == expected
    monkeypatch.setattr(sys, "path", sys.path.copy())  # MLflow puts the model's copy of the code first
    table = pd.DataFrame({"text": lines, "source": "qaa", "target": "qab"})
    assert mlflow.pyfunc.load_model("models:/generated/1").predict(table) == expected

    config = load_config(str(tmp_path / "project/config.yaml"))
    on_ray = Manifest.load(f"{tmp_path}/run")
    assert on_ray.fingerprints() == Preparation(config).run().fingerprints()


def test_outputs_inside_the_throwaway_working_directory_are_refused(submit, tmp_path):
    assert "run_dir is inside the job's copy" in submit("prepare").finish(1)
    assert "tracking.uri is inside the job's copy" in submit("train", f"run_dir={tmp_path}/run").finish(1)


@pytest.mark.slow
def test_ray_job_stop_leaves_a_checkpoint(submit, ray_job, tmp_path):
    settings = ["train.steps=100000", "train.checkpoint_every=100000", "train.log_every=50"]
    with submit("train", *outputs(tmp_path), *settings, name=["--submission-id=long"]) as job:
        job.wait_for(lambda: "Step 1/" in job.stdout)
        ray_job("stop", "long").finish()
    assert len(Checkpoints(f"{tmp_path}/run").steps()) == 1


_REQUESTS = """
import json, logging, ray
from m2scale.config.schema import Cluster
from m2scale.errors import UserError
from ray_jobs.runtime.resources import wait_for_workers, worker_resources
from ray_jobs.runtime.session import Session

def request(**settings):
    with Session(Cluster(wait=2, **settings)) as session:
        resources = worker_resources(session)
        try:
            return resources, wait_for_workers(session, resources, lambda: False)
        except UserError as error:
            return resources, str(error)

print(json.dumps({
    "auto": request(workers=2), "cpu": request(workers=3, device="cpu"), "too many": request(workers=3),
    "elastic": request(workers=3, min_workers=1), "L4": request(accelerator_type="L4"),
    "H100": request(accelerator_type="H100"),
}))
"""


def test_each_worker_asks_for_one_of_the_clusters_gpus(ray_job, tmp_path):
    (tmp_path / "requests_made.py").write_text(_REQUESTS)
    got = last_json(ray_job("submit", "--", "python", tmp_path / "requests_made.py").finish())
    assert got["auto"] == got["elastic"] == [{"CPU": 1, "GPU": 1}, 2]
    assert got["cpu"] == [{"CPU": 1}, 3]
    assert "no room for 3 workers with 1 CPU, 1 GPU each, only for 2" in got["too many"][1]
    assert got["L4"][1] == 1
    assert "accelerator_type:H100" in json.dumps(got["H100"][1])


def test_ray_gives_a_worker_its_gpu(submit, tmp_path):
    import torch

    with submit("train", *outputs(tmp_path), "cluster.device=auto") as job:
        if torch.cuda.is_available():
            assert torch.cuda.get_device_name() in job.finish()
        else:
            assert "a GPU that PyTorch cannot use" in job.finish(1)


def test_a_jobs_workers_have_its_own_priority(ray_job):
    assert "niceness gained: 0" in ray_job("submit", "--", "python", "-c", PRINT_NICENESS).finish()
